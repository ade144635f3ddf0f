import { expect, test } from "vitest";
import { type Action, type ArgumentCondition, compileFilter, type Rule } from "../../src/workers/guest/sandbox/bpf.ts";
import { createWorkerRules } from "../../src/workers/guest/sandbox/syscall-allowlist.ts";
import { type Architecture, findSyscallNumber } from "../../src/workers/guest/sandbox/syscall-numbers.ts";
import { forSeeds, type Random } from "../support/random.ts";

const AUDIT_ARCHITECTURES = { x86_64: 0xc000003e, aarch64: 0xc00000b7, i386: 0x40000003 };
const X32_BIT = 0x40000000;
const NAMES = ["read", "write", "kill", "open", "ioctl", "close_range"] as const;
const ACTIONS: Action[] = ["allow", "kill-process", "kill-thread", 0, 1, 38];
const VALUES = [0n, 1n, 5n, 0x8000_0000n, 0xffff_ffffn, 1n << 32n, (1n << 32n) + 5n, (1n << 64n) - 1n];

interface Syscall {
  number: number;
  architecture: keyof typeof AUDIT_ARCHITECTURES;
  args: bigint[];
}

/** Runs `program` as the kernel would. `readsArguments` is what prevents the kernel from caching the action. */
function interpret(program: Uint32Array, syscall: Syscall): { action: Action; readsArguments: boolean } {
  const data = Buffer.alloc(64);
  data.writeUInt32LE(syscall.number, 0);
  data.writeUInt32LE(AUDIT_ARCHITECTURES[syscall.architecture], 4);
  for (const [index, value] of syscall.args.entries()) data.writeBigUInt64LE(value, 16 + 8 * index);
  const code = Buffer.from(program.buffer);
  let accumulator = 0;
  let readsArguments = false;
  for (let offset = 0; ; offset += 8) {
    const opcode = code.readUInt16LE(offset);
    const operand = code.readUInt32LE(offset + 4);
    if (opcode === 0x06) return { action: decodeAction(operand), readsArguments };
    if (opcode === 0x15) offset += 8 * code.readUInt8(offset + (accumulator === operand ? 2 : 3));
    else if (opcode === 0x54) accumulator = (accumulator & operand) >>> 0;
    else if (opcode === 0x20) {
      accumulator = data.readUInt32LE(operand);
      readsArguments ||= operand > 4;
    } else throw new Error(`Unknown opcode ${opcode}`);
  }
}

function decodeAction(value: number): Action {
  if (value >>> 16 === 5) return value & 0xffff;
  return ({ 2147418112: "allow", 2147483648: "kill-process", 0: "kill-thread" } as const)[value];
}

/** The reference semantics of a rule list. */
function evaluateRules(rules: Rule[], defaultAction: Action, architecture: Architecture, syscall: Syscall): Action {
  if (syscall.architecture !== architecture) return "kill-process";
  const isSatisfied = (condition: ArgumentCondition): boolean => {
    const argument = syscall.args[condition.index];
    if (typeof condition.value === "bigint") return argument === condition.value;
    return (Number(argument & 0xffff_ffffn) & (condition.mask ?? -1)) === (condition.value | 0);
  };
  for (const rule of rules) {
    const { name, args = [], action = "allow" } = typeof rule === "string" ? { name: rule } : rule;
    if (findSyscallNumber(name, architecture) === syscall.number && args.every(isSatisfied)) return action;
  }
  return defaultAction;
}

function generateRule(random: Random): Rule {
  const name = random.pick(NAMES);
  if (random.below(5) === 0) return name;
  const args = Array.from({ length: random.below(3) }, (): ArgumentCondition => {
    const [index, value] = [random.below(6), random.pick(VALUES)];
    if (random.below(3) === 0) return { index, value };
    return { index, value: Number(BigInt.asIntN(32, value)), mask: random.pick([undefined, 1, 5, ~4, 1 << 31]) };
  });
  return { name, args, action: random.pick([undefined, ...ACTIONS]) };
}

test("a compiled filter returns the action of the first matching rule", () => {
  forSeeds(300, (random) => {
    const architecture = random.pick(["x86_64", "aarch64"] as const);
    const rules = Array.from({ length: random.below(14) }, () => generateRule(random));
    const defaultAction = random.pick(ACTIONS);
    const program = compileFilter(rules, defaultAction, architecture);
    const syscalls = Array.from({ length: 100 }, () => ({
      number: (findSyscallNumber(random.pick(NAMES), architecture) ?? 2) | random.pick([0, 0, 0, 0, X32_BIT]),
      architecture: random.below(10) > 0 ? architecture : random.pick(["x86_64", "aarch64", "i386"] as const),
      args: Array.from({ length: 6 }, () => random.pick(VALUES)),
    }));
    expect(syscalls.map((syscall) => interpret(program, syscall).action)).toEqual(
      syscalls.map((syscall) => evaluateRules(rules, defaultAction, architecture, syscall)),
    );
  });
});

test("rules that exceed the jump range are rejected", () => {
  const rules = Array.from({ length: 90 }, (_, value): Rule => ({ name: "ioctl", args: [{ index: 1, value }] }));
  expect(() => compileFilter(rules, 1, "x86_64")).toThrow("need 271 instructions; the limit is 255");
});

test.each(["x86_64", "aarch64"] as const)("on %s, the kernel can cache the worker's frequent calls", (architecture) => {
  const program = compileFilter(createWorkerRules(1234, false), 38, architecture);
  for (const name of ["read", "write", "futex", "mmap", "openat", "epoll_pwait", "pread64", "getrusage"] as const) {
    const number = findSyscallNumber(name, architecture) as number;
    expect(interpret(program, { number, architecture, args: [] })).toEqual({ action: "allow", readsArguments: false });
    expect(interpret(program, { number: number | X32_BIT, architecture, args: [] }).action).toBe(38);
  }
});
