/**
 * A Deno program that executes its arguments under the system calls that Docker's default seccomp profile allows to a
 * process without capabilities, on x64. It is stricter in two respects: it refuses `personality`, and every socket
 * family but the four in `SOCKET_FAMILIES`.
 */
import { Errno, type Rule } from "../../../src/workers/guest/sandbox/bpf.ts";
import { createCStringArray, Libc } from "../../../src/workers/guest/sandbox/libc.ts";
import { installFilter, installProgram } from "../../../src/workers/guest/sandbox/seccomp.ts";

/** Inclusive ranges of allowed system call numbers. Each comment names the refused calls that follow the range. */
const ALLOWED_RANGES = [
  [0, 102], // syslog
  [104, 133], // uselib, personality, ustat
  [137, 138], // sysfs
  [140, 152], // vhangup
  [154, 154], // pivot_root, _sysctl
  [157, 160], // chroot
  [162, 162], // acct, settimeofday, mount, swapon, reboot, sethostname, iopl, kernel modules, quotactl, obsolete calls
  [186, 211], // lookup_dcookie
  [213, 226], // clock_settime
  [228, 235], // vserver, mbind, set_mempolicy, get_mempolicy
  [240, 245], // kexec_load
  [247, 247], // add_key, request_key, keyctl
  [251, 255], // migrate_pages
  [257, 271], // unshare
  [273, 278], // move_pages
  [280, 297], // perf_event_open
  [299, 299], // fanotify_init
  [301, 303], // open_by_handle_at
  [305, 307], // setns
  [309, 311], // kcmp, finit_module
  [314, 319], // kexec_file_load, bpf
  [322, 322], // userfaultfd
  [324, 335], // unassigned numbers
  [424, 424], // io_uring, open_tree, move_mount, fsopen, fsconfig, fsmount, fspick
  [434, 437], // pidfd_getfd
  [439, 439], // process_madvise
  [441, 441], // mount_setattr, quotactl_fd
  [444, 449], // set_mempolicy_home_node
  [451, 458], // lsm_get_self_attr, lsm_set_self_attr, lsm_list_modules
  [462, 466],
] as const;

const SOCKET_FAMILIES = { AF_UNIX: 1, AF_INET: 2, AF_INET6: 10, AF_NETLINK: 16 };
const CLONE_NAMESPACE_FLAGS = 0x7e02_0000;

const ARGUMENT_RULES: Rule[] = [
  { name: "clone", args: [{ index: 0, mask: CLONE_NAMESPACE_FLAGS, value: 0 }] },
  { name: "clone", action: Errno.EPERM },
  { name: "clone3", action: Errno.ENOSYS },
  ...Object.values(SOCKET_FAMILIES).map((value): Rule => ({ name: "socket", args: [{ index: 0, value }] })),
  { name: "socket", action: Errno.EPERM },
  { name: "socketpair", args: [{ index: 0, value: SOCKET_FAMILIES.AF_UNIX }] },
  { name: "socketpair", action: Errno.EPERM },
];

/** `compileFilter` takes only the names of the calls that the product uses, so this filter compares numbers. */
function compileRangeFilter(): Uint32Array {
  const loadNumber = [0x20, 0];
  const skipNextUnlessBelow = (number: number) => [0x35 | (1 << 16), number];
  const returnAllow = [0x06, 0x7fff_0000];
  const returnEperm = [0x06, 0x0005_0000 | Errno.EPERM];
  const comparisons = ALLOWED_RANGES.flatMap(([first, last]) => [
    skipNextUnlessBelow(first),
    returnEperm,
    skipNextUnlessBelow(last + 1),
    returnAllow,
  ]);
  return new Uint32Array([loadNumber, ...comparisons, returnEperm].flat());
}

const libc = new Libc();
installFilter(libc, ARGUMENT_RULES, "allow");
installProgram(libc, compileRangeFilter());
const environment = Object.entries(Deno.env.toObject()).map((entry) => entry.join("="));
libc.callOrThrow("execve", Deno.args[0], createCStringArray(Deno.args), createCStringArray(environment));
