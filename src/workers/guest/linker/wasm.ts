/** Wasm modules in the module graph. Each is wrapped in JavaScript, which V8 links and evaluates like any other. */
import { createDictionary, getWeak, includes, setWeak, stringifyJson, uncurryGetter } from "../primordials.ts";
import { LoadFailure } from "./load-failure.ts";

const { Instance, Module: WasmModule } = WebAssembly;
const { imports: getImports, exports: getExports } = WasmModule;
const getInstanceExports = uncurryGetter(Instance.prototype, "exports");
/** JavaScript imports a global's value, whereas another Wasm module needs the `WebAssembly.Global` itself. */
const instanceExportsByNamespace = new WeakMap<object, WebAssembly.Exports>();

export interface WasmWrapper {
  code: string;
  /** `code` calls this as `import.meta.instantiate`, with its own namespace and those of its imports. */
  instantiate(namespace: object, importedNamespaces: object[]): WebAssembly.Exports;
}

export function compileWasm(url: string, bytes: Uint8Array): WebAssembly.Module {
  try {
    return new WasmModule(bytes as BufferSource);
  } catch (error) {
    throw new LoadFailure(
      "graph",
      `The Wasm module could not be parsed: ${(error as Error).message}\n  Specifier: ${url}`,
    );
  }
}

export function createWasmWrapper(url: string, wasm: WebAssembly.Module): WasmWrapper {
  const specifiers: string[] = [];
  let code = `import * as self from ${stringifyJson(url)};\n`;
  let namespaceList = "";
  const imports = getImports(wasm);
  for (let index = 0; index < imports.length; index++) {
    const { module: specifier, name } = imports[index] as WebAssembly.ModuleImportDescriptor;
    // A missing export is then a link error.
    code += `import { ${stringifyJson(name)} as import${index} } from ${stringifyJson(specifier)};\n`;
    if (includes(specifiers, specifier)) continue;
    code += `import * as namespace${index} from ${stringifyJson(specifier)};\n`;
    namespaceList += `namespace${index},`;
    specifiers[specifiers.length] = specifier;
  }
  code += `const exports = import.meta.instantiate(self, [${namespaceList}]);\n`;
  const exports = getExports(wasm);
  for (let index = 0; index < exports.length; index++) {
    const { name, kind } = exports[index] as WebAssembly.ModuleExportDescriptor;
    code += `const export${index} = exports[${stringifyJson(name)}]${kind === "global" ? ".value" : ""};\n`;
    code += `export { export${index} as ${stringifyJson(name)} };\n`;
  }
  return {
    code,
    instantiate(namespace, importedNamespaces) {
      const importObject = createDictionary<object>();
      for (let index = 0; index < specifiers.length; index++) {
        const imported = importedNamespaces[index] as object;
        importObject[specifiers[index] as string] = getWeak(instanceExportsByNamespace, imported) ?? imported;
      }
      const instanceExports = getInstanceExports(new Instance(wasm, importObject as WebAssembly.Imports));
      setWeak(instanceExportsByNamespace, namespace, instanceExports);
      return instanceExports;
    },
  };
}
