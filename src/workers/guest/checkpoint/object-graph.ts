import { uncurryThis } from "../primordials.ts";
import { core, getOwnPropertyDescriptor, getPrototypeOf, is, isExtensible, isObject, ownKeys } from "../runtime.ts";

const NativeSet = Set;
const addToSet = uncurryThis(Set.prototype.add);
const isInSet = uncurryThis(Set.prototype.has);
const forEachInMap = uncurryThis(Map.prototype.forEach);
const forEachInSet = uncurryThis(Set.prototype.forEach);

/**
 * Calls `mutate`, and returns whether every object that is reachable by reflection from `getRoots()` is unchanged. No
 * getter or proxy trap is called, and `excluded` is not traversed.
 */
export function leavesObjectsUnchanged(getRoots: () => unknown[], excluded: object, mutate: () => void): boolean {
  const valuesBefore = describeObjects(getRoots(), excluded);
  mutate();
  const valuesAfter = describeObjects(getRoots(), excluded);
  for (let index = 0; index < valuesBefore.length; index++)
    if (!is(valuesBefore[index], valuesAfter[index])) return false;
  return valuesBefore.length === valuesAfter.length;
}

/** Returns a flat list of each object's prototype, properties and entries, in breadth-first order. */
function describeObjects(roots: unknown[], excluded: object): unknown[] {
  const values: unknown[] = [];
  const appendValue = (value: unknown): void => {
    values[values.length] = value;
  };
  const appendEntry = (value: unknown, key: unknown): void => {
    appendValue(key);
    appendValue(value);
  };
  const visited = new NativeSet<unknown>();
  addToSet(visited, excluded);
  for (let index = 0; index < roots.length; index++) appendValue(roots[index]);
  for (let index = 0; index < values.length; index++) {
    const object = values[index];
    if (!isObject(object) || isInSet(visited, object) || core.isProxy(object)) continue;
    addToSet(visited, object);
    appendEntry(getPrototypeOf(object), isExtensible(object));
    if (core.isMap(object)) forEachInMap(object as never, appendEntry);
    else if (core.isSet(object)) forEachInSet(object as never, appendValue);
    const keys = ownKeys(object);
    for (let keyIndex = 0; keyIndex < keys.length; keyIndex++) {
      const key = keys[keyIndex] as PropertyKey;
      const descriptor = getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
      appendEntry(descriptor.value, key);
      appendEntry(descriptor.get, descriptor.set);
      appendValue(`${descriptor.writable}${descriptor.enumerable}${descriptor.configurable}`);
    }
  }
  return values;
}
