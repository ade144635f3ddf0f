import type { Transpiled } from "../../wire.ts";
import { createDictionary, type Dictionary, includes } from "../primordials.ts";
import { CompiledSource, type Transpile } from "./compile.ts";
import { compileModule } from "./source-text.ts";
import { decodeSource, readSource } from "./sources.ts";
import { resolveUrl } from "./urls.ts";
import { SourceTextModule, type SourceTextOptions } from "./vm.ts";

/** Returns the host's output, by URL, for each module that needs it among `rootUrl` and its static imports. */
export function transpileGraph(rootUrl: string, transpile: Transpile): Dictionary<Transpiled> {
  const outputs = createDictionary<Transpiled>();
  const transpileAndRecord: Transpile = (request) => {
    const output = { __proto__: null, ...transpile(request) };
    outputs[request.url] = output;
    return output;
  };
  const urls = [rootUrl];
  for (let urlIndex = 0; urlIndex < urls.length; urlIndex++) {
    const url = urls[urlIndex] as string;
    try {
      const source = readSource(url);
      if (source.language === "json" || source.language === "wasm" || source.language === "unknown") continue;
      const compiled = new CompiledSource(url, decodeSource(source), source.language, transpileAndRecord);
      const options = { __proto__: null, identifier: url } as SourceTextOptions;
      const { moduleRequests } = compileModule(
        compiled,
        transpileAndRecord,
        (code) => new SourceTextModule(code, options),
      );
      for (let index = 0; index < moduleRequests.length; index++) {
        const importUrl = resolveUrl(moduleRequests[index]?.specifier as string, url);
        if (importUrl !== undefined && !includes(urls, importUrl)) urls[urls.length] = importUrl;
      }
    } catch {
      // The thread gets the same failure when it links, and reports it.
    }
  }
  return outputs;
}
