#!/usr/bin/env node
// The cache is executable code, so it is inside the installation, which scripts cannot modify. A script whose Workspace
// contains Node's default directory could modify that. If the installation is read-only, nothing is cached.
process.getBuiltinModule("node:module").enableCompileCache(`${import.meta.dirname}/../.compile-cache`);
await import(new URL("../bundle/program.js", import.meta.url).href);

export {};
