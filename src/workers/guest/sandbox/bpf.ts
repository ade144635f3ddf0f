/** Compiles seccomp rules to a classic BPF program over `struct seccomp_data`. */
import { type Architecture, findSyscallNumber, type SyscallName } from "./syscall-numbers.ts";

/** A number is an errno, returned without making the call. With errno 0 the call appears to succeed. */
export type Action = "allow" | "kill-process" | "kill-thread" | number;

/**
 * Holds if the argument at `index` equals `value`. A number is compared with the low 32 bits, which are all that the
 * kernel reads of an `int`, after applying `mask`. A bigint is compared with all 64 bits, as a pointer or size needs.
 */
export type ArgumentCondition = { index: number; value: number; mask?: number } | { index: number; value: bigint };

/** The first rule that names a call and whose `args` all hold decides. A bare name allows the call. */
export type Rule = SyscallName | ConditionalRule;

export interface ConditionalRule {
  name: SyscallName;
  args?: readonly ArgumentCondition[];
  /** Defaults to "allow". */
  action?: Action;
}

/** A `struct sock_filter` as two little-endian words: the opcode with both jump offsets, and the operand. */
type Instruction = [number, number];

export const Errno = { EPERM: 1, EINVAL: 22, ENOTTY: 25, ENOSYS: 38 } as const;
export const SECCOMP_SET_MODE_FILTER = 1;
const LOAD_WORD = 0x20;
const AND = 0x54;
const JUMP_IF_EQUAL = 0x15;
const RETURN = 0x06;
const MAX_JUMP_OFFSET = 255;
const NUMBER_OFFSET = 0;
const ARCHITECTURE_OFFSET = 4;
const ARGUMENTS_OFFSET = 16;
const AUDIT_ARCHITECTURES = { x86_64: 0xc000_003e, aarch64: 0xc000_00b7 };
const RETURN_VALUES = { allow: 0x7fff_0000, "kill-process": 0x8000_0000, "kill-thread": 0 };
const RETURN_ERRNO = 0x0005_0000;

/**
 * A call made with another architecture's convention kills the process. An x32 call has bit 30 set in its number, so it
 * matches no rule and gets `defaultAction`. Rules for calls that `architecture` lacks are skipped.
 */
export function compileFilter(rules: readonly Rule[], defaultAction: Action, architecture: Architecture): Uint32Array {
  const program: Instruction[] = [
    [LOAD_WORD, ARCHITECTURE_OFFSET],
    encodeJump(AUDIT_ARCHITECTURES[architecture], 1, 0),
    encodeReturn("kill-process"),
    [LOAD_WORD, NUMBER_OFFSET],
  ];
  const normalizedRules = rules.map((rule): ConditionalRule => (typeof rule === "string" ? { name: rule } : rule));
  for (const [name, alternatives] of Map.groupBy(normalizedRules, (rule) => rule.name)) {
    const number = findSyscallNumber(name, architecture);
    if (number === null) continue;
    const block = compileAlternatives(alternatives, defaultAction);
    program.push(encodeJump(number, 0, block.length), ...block);
  }
  program.push(encodeReturn(defaultAction));
  return new Uint32Array(program.flat());
}

/** A call without conditions loads no argument, so the kernel caches its verdict and skips the program. */
function compileAlternatives(alternatives: ConditionalRule[], defaultAction: Action): Instruction[] {
  const block: Instruction[] = [];
  for (const { args = [], action = "allow" } of alternatives) {
    // Built backwards, so that each failed comparison knows the distance to the next alternative.
    const instructions = [encodeReturn(action)];
    for (const { offset, value, mask } of args.flatMap(splitIntoWords)) {
      instructions.unshift(encodeJump(value, 0, instructions.length));
      if (mask !== undefined) instructions.unshift([AND, mask]);
      instructions.unshift([LOAD_WORD, offset]);
    }
    block.push(...instructions);
    if (args.length === 0) return block;
  }
  return [...block, encodeReturn(defaultAction)];
}

function splitIntoWords(condition: ArgumentCondition): { offset: number; value: number; mask?: number }[] {
  const { index, value } = condition;
  const offset = ARGUMENTS_OFFSET + 8 * index;
  if (typeof value === "number") return [{ ...condition, offset, value }];
  return [
    { offset, value: Number(BigInt.asUintN(32, value)) },
    { offset: offset + 4, value: Number(BigInt.asUintN(32, value >> 32n)) },
  ];
}

function encodeJump(value: number, offsetIfEqual: number, offsetOtherwise: number): Instruction {
  if (offsetOtherwise > MAX_JUMP_OFFSET) {
    throw new RangeError(
      `The rules for one call need ${offsetOtherwise} instructions; the limit is ${MAX_JUMP_OFFSET}`,
    );
  }
  return [JUMP_IF_EQUAL | (offsetIfEqual << 16) | (offsetOtherwise << 24), value];
}

function encodeReturn(action: Action): Instruction {
  return [RETURN, typeof action === "number" ? RETURN_ERRNO | action : RETURN_VALUES[action]];
}
