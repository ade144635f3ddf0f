// The Worker that workerd serves. It runs each request in a dynamic Worker, through a Worker Loader binding.

interface Fetcher {
  fetch(url: string, init?: RequestInit): Promise<Response>;
}

interface WorkerStub {
  getEntrypoint(): Fetcher;
}

export interface LoaderSettings {
  compatibilityDate: string;
  compatibilityFlags: string[];
  isReused: boolean;
  hasBundle: boolean;
  filePaths: string[];
}

interface Bindings {
  loader: { load(code: object): WorkerStub; get(id: string, getCode: () => object): WorkerStub };
  /** A disk service for the Workspace. */
  workspace: Fetcher;
  settings: LoaderSettings;
  bundle: string;
}

/** A bundle is evaluated at startup, the only time at which workerd allows `eval` and `new Function`. */
const createBundleModule = (bundle: string): string => `const main = ${bundle};
const fetchFile = async (path, init) => {
  const response = await fetch("http://workspace/" + path, init);
  if (!response.ok) throw new Error(path + ": " + response.statusText);
  return response.text();
};
const writeFile = (path, body) => fetchFile(path, { method: "PUT", body });
export default { fetch: async (request) => new Response(await main(await request.text(), fetchFile, writeFile)) };`;

/** A Worker cannot call its host synchronously, so a script receives the Workspace's files in its request. */
const createScriptModule = (mainExpression: string): string => `export default {
  async fetch(request) {
    const { program, files } = await request.json();
    return new Response(${mainExpression}("", (path) => files[path]));
  },
};`;

let bundleModule: string | undefined;

async function runRequest(body: string, { loader, workspace, settings, bundle }: Bindings): Promise<Response> {
  const { compatibilityDate, compatibilityFlags, isReused, hasBundle, filePaths } = settings;
  const fetchModule = (source: string, requestBody: string): Promise<Response> => {
    const modules = { "main.js": source };
    const code = { compatibilityDate, compatibilityFlags, mainModule: "main.js", modules, globalOutbound: workspace };
    const worker = isReused ? loader.get("reused", () => code) : loader.load(code);
    return worker.getEntrypoint().fetch("http://worker/", { method: "POST", body: requestBody });
  };
  if (hasBundle) {
    bundleModule ??= createBundleModule(bundle);
    return fetchModule(bundleModule, body);
  }
  const files: Record<string, string> = {};
  for (const path of filePaths) files[path] = await (await workspace.fetch(`http://workspace/${path}`)).text();
  return fetchModule(
    createScriptModule(isReused ? "(0, eval)(program)" : body),
    JSON.stringify({ program: body, files }),
  );
}

export default {
  async fetch(request: Request, bindings: Bindings): Promise<Response> {
    try {
      return await runRequest(await request.text(), bindings);
    } catch (error) {
      return new Response(String(error), { status: 500 });
    }
  },
};
