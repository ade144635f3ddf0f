import { domainToASCII } from "node:url";
import { Ajv, type AnySchemaObject, type ErrorObject, type Options, type ValidateFunction } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import AjvDraft04 from "ajv-draft-04";
import ajvFormats from "ajv-formats";
import { LRUCache } from "lru-cache";
import type { JsonSchema } from "../core/threads.ts";
import { compilePattern } from "./schema-pattern.ts";

/** Returns a description of each violation in `value`, with its path under `rootName`. */
export type SchemaValidator = (value: unknown, rootName: string) => string[];

type AjvClass = new (options: Options) => Ajv;

/** Newest first. Draft 6 is a subset of draft 7. */
const DIALECTS: readonly [uriPattern: RegExp, AjvClass][] = [
  [/\/2020-12\//, Ajv2020],
  [/\/2019-09\//, Ajv2019],
  [/\/draft-0[67]\//, Ajv],
  [/\/draft-0[45]\//, AjvDraft04.default],
];

const AJV_OPTIONS: Options = {
  // Unknown keywords and formats are annotations, as the specification says.
  strict: false,
  logger: false,
  ownProperties: true,
  code: { regExp: Object.assign((pattern: string) => compilePattern(pattern), { code: "compilePattern" }) },
};

/** Sessions mostly share their tools. */
const validatorCache = new LRUCache<string, ValidateFunction>({ max: 1000 });
/** Shared, because compiling a meta-schema takes tens of milliseconds. */
const metaValidators = new Map<AjvClass, Ajv>();

/** Throws an `Error` that says why `schema` is not a JSON Schema. */
export function compileJsonSchema(schema: JsonSchema): SchemaValidator {
  const key = JSON.stringify(schema);
  const validate = validatorCache.get(key) ?? compileInFirstValidDialect(schema);
  validatorCache.set(key, validate);
  return (value, rootName) => (validate(value) ? [] : (validate.errors ?? []).map((e) => formatError(e, rootName)));
}

/** A schema that declares no known dialect is read in the newest one in which it is valid. */
function compileInFirstValidDialect(original: JsonSchema): ValidateFunction {
  // Ajv's `$async` extension would make the result a promise, which is always truthy.
  const { $schema, $async: _, ...schema } = original;
  const declaredDialect = DIALECTS.find(([uriPattern]) => uriPattern.test(String($schema)));
  const errors: unknown[] = [];
  for (const [, Dialect] of declaredDialect ? [declaredDialect] : DIALECTS) {
    try {
      return compileInDialect(schema, Dialect);
    } catch (error) {
      errors.push(error);
    }
  }
  throw errors[0];
}

function compileInDialect(schema: AnySchemaObject, Dialect: AjvClass): ValidateFunction {
  metaValidators
    .getOrInsertComputed(Dialect, () => new Dialect({ ...AJV_OPTIONS, validateFormats: false }))
    .validateSchema(schema, true);
  // An instance for each schema, so that `$id`s and references cannot collide between tenants.
  const ajv = new Dialect({ ...AJV_OPTIONS, validateSchema: false });
  addFormats(ajv);
  ajv.removeKeyword("multipleOf").addKeyword({
    keyword: "multipleOf",
    type: "number",
    errors: false,
    error: { message: ({ schema: divisor }) => `must be multiple of ${divisor}` },
    validate: (divisor: number, value: number) => isDecimalMultiple(value, divisor),
  });
  return ajv.compile(schema);
}

function addFormats(ajv: Ajv): void {
  ajvFormats.default(ajv, { keywords: false });
  // ajv-formats accepts only public hosts as a `url`, and has no internationalized formats.
  ajv.addFormat("url", (text: string) => URL.canParse(text));
  ajv.addFormat("regex", (text: string) => completesWithoutError(() => compilePattern(text)));
  const encodeNonAscii = (text: string): string => text.toWellFormed().replace(/\P{ASCII}+/gu, encodeURIComponent);
  const asciiForms = [
    ["iri", "uri", encodeNonAscii],
    ["iri-reference", "uri-reference", encodeNonAscii],
    ["idn-email", "email", (text: string) => text.replace(/\P{ASCII}/gu, "x")],
    ["idn-hostname", "hostname", domainToASCII],
  ] as const;
  for (const [name, asciiName, toAscii] of asciiForms) {
    const format = ajvFormats.default.get(asciiName) as RegExp | ((text: string) => boolean);
    ajv.addFormat(name, (text: string) =>
      format instanceof RegExp ? format.test(toAscii(text)) : format(toAscii(text)),
    );
  }
}

function completesWithoutError(operation: () => unknown): boolean {
  try {
    operation();
    return true;
  } catch {
    return false;
  }
}

/** Compares the decimals that JSON holds. In binary floating point, 19.99 / 0.01 is not an integer. */
function isDecimalMultiple(value: number, divisor: number): boolean {
  if (!Number.isFinite(value)) return false;
  const [dividend, step] = [parseDecimal(value), parseDecimal(divisor)];
  const minExponent = Math.min(dividend.exponent, step.exponent);
  const scale = ({ digits, exponent }: typeof step): bigint => digits * 10n ** BigInt(exponent - minExponent);
  return scale(dividend) % scale(step) === 0n;
}

function parseDecimal(value: number): { digits: bigint; exponent: number } {
  const [mantissa = "", exponent] = value.toExponential().split("e");
  const [integerPart, fraction = ""] = mantissa.split(".");
  return { digits: BigInt(integerPart + fraction), exponent: Number(exponent) - fraction.length };
}

function formatError({ instancePath, message, params }: ErrorObject, rootName: string): string {
  const detail = params.additionalProperty ?? params.unevaluatedProperty ?? params.allowedValues;
  return `${rootName}${instancePath} ${message}${detail === undefined ? "" : ` (${JSON.stringify(detail)})`}`;
}
