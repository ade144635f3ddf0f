import ExcelJS from "exceljs";
import { decodePDFRawStream, PDFArray, PDFDocument, PDFRawStream } from "pdf-lib";
import type { Files } from "../support/temp-directory.ts";

/** One script that an application calls repeatedly. */
export interface Workload {
  /** Selected by `npm run bench -- real-work:<name>`. */
  name: string;
  /** The packages that `script` imports. Each is mounted as a Runtime Module of the same name. */
  packages: string[];
  /** TypeScript whose default export takes the input and returns JSON. */
  script: string;
  createInput(seed: number): unknown;
  /** The Workspace's initial contents. */
  files?: Files;
  /** The expected return value, for a script that needs Deno. Default: the result of calling `script` in Node. */
  getExpected?(seed: number): unknown;
  /** Extracts the content to compare from a return value that contains timestamps. */
  extractContent?(value: unknown): Promise<unknown>;
}

interface Order {
  id: number;
  customer: string;
  email: string;
  region: string;
  quantity: number;
  priceCents: number;
  date: string;
}

const CUSTOMERS = ["Ada", "Grace", "Linus", "Margaret", "Dennis", "Barbara", "Ken"];
const REGIONS = ["north", "south", "east", "west"];
const FILE_COUNT = 20;

function createOrders(seed: number, count = 20): Order[] {
  return Array.from({ length: count }, (_, index) => {
    const id = seed * 100 + index;
    const customer = CUSTOMERS[id % CUSTOMERS.length] as string;
    return {
      id,
      customer,
      email: `${customer.toLowerCase()}@example.com`,
      region: REGIONS[(seed + index * 3) % REGIONS.length] as string,
      quantity: 1 + (id % 9),
      priceCents: 199 + ((id * 7919) % 20_000),
      date: `2026-${String(1 + (id % 12)).padStart(2, "0")}-${10 + (id % 18)}`,
    };
  });
}

const formatOrders = (seed: number, format: (order: Order) => string): string =>
  createOrders(seed).map(format).join("\n");

const getStock = (fileIndex: number): number => 100 + fileIndex * 7;
const decodeBase64 = (value: unknown): ArrayBuffer => Uint8Array.from(Buffer.from(String(value), "base64")).buffer;

export const WORKLOADS: Workload[] = [
  {
    name: "no-module",
    packages: [],
    createInput: createOrders,
    script: `export default function summarize(orders: { region: string; quantity: number; priceCents: number }[]) {
  const totals = new Map<string, number>();
  for (const { region, quantity, priceCents } of orders) {
    totals.set(region, (totals.get(region) ?? 0) + quantity * priceCents);
  }
  return [...totals].sort((a, b) => b[1] - a[1]).map(([region, cents]) => ({ region, total: (cents / 100).toFixed(2) }));
}`,
  },
  {
    name: "files",
    packages: [],
    files: {
      "reports/.keep": "",
      ...Object.fromEntries(
        Array.from({ length: FILE_COUNT }, (_, index) => [
          `products/${index}.json`,
          JSON.stringify({ sku: `SKU-${index}`, stock: getStock(index) }),
        ]),
      ),
    },
    createInput: (seed) => ({ batchId: seed, quantities: createOrders(seed, FILE_COUNT).map((o) => o.quantity) }),
    getExpected: (seed) => createOrders(seed, FILE_COUNT).map(({ quantity }, index) => getStock(index) - quantity),
    script: `export default function reserve({ batchId, quantities }: { batchId: number; quantities: number[] }) {
  return Promise.all(quantities.map(async (quantity, index) => {
    const product = JSON.parse(await Deno.readTextFile(\`products/\${index}.json\`));
    const stock = product.stock - quantity;
    await Deno.writeTextFile(\`reports/\${batchId}-\${index}.json\`, JSON.stringify({ ...product, stock }));
    return stock;
  }));
}`,
  },
  {
    name: "zod",
    packages: ["zod"],
    createInput: createOrders,
    script: `import * as z from "zod";
const Order = z.object({
  id: z.int(),
  customer: z.string().min(1),
  email: z.email(),
  region: z.enum(["north", "south", "east", "west"]),
  quantity: z.int().positive().max(8),
  priceCents: z.int().nonnegative(),
  date: z.iso.date(),
});
export default function validate(orders: unknown[]) {
  return orders.map((order) => {
    const result = Order.safeParse(order);
    return result.success ? result.data.id : result.error.issues.map(({ path, code }) => \`\${path}: \${code}\`);
  });
}`,
  },
  {
    name: "lodash-es",
    packages: ["lodash-es"],
    createInput: createOrders,
    script: `import { groupBy, map, orderBy, sumBy, uniq } from "lodash-es";
export default function rankRegions(orders: { region: string; quantity: number; priceCents: number }[]) {
  const regions = map(groupBy(orders, "region"), (group, region) => ({
    region,
    cents: sumBy(group, (order) => order.quantity * order.priceCents),
    customers: uniq(map(group, "customer")),
  }));
  return orderBy(regions, "cents", "desc");
}`,
  },
  {
    name: "yaml",
    packages: ["yaml"],
    createInput: (seed) => ({
      replicas: 1 + (seed % 5),
      text: `services:\n${createOrders(seed, 8)
        .map(({ id, region }) => `  app-${id}:\n    image: shop/${region}:1.${id}\n    ports: [80, ${8000 + id}]`)
        .join("\n")}\n`,
    }),
    script: `import { parse, stringify } from "yaml";
export default function scale({ text, replicas }: { text: string; replicas: number }) {
  const config = parse(text);
  for (const service of Object.values<{ replicas?: number }>(config.services)) service.replicas = replicas;
  return stringify(config);
}`,
  },
  {
    name: "cheerio",
    packages: ["cheerio"],
    createInput: (seed) =>
      `<html><body><ul>${formatOrders(
        seed,
        ({ id, customer, priceCents }) =>
          `<li class="order"><a href="/orders/${id}">${customer}</a> <span class="price">${priceCents}</span></li>`,
      )}</ul></body></html>`,
    script: `import { load } from "cheerio";
export default function scrape(html: string) {
  const $ = load(html);
  return $("li.order").toArray().map((item) => ({
    customer: $(item).find("a").text(),
    url: $(item).find("a").attr("href"),
    cents: Number($(item).find(".price").text()),
  }));
}`,
  },
  {
    name: "handlebars",
    packages: ["handlebars"],
    createInput: (seed) => ({ title: `Orders & returns ${seed}`, orders: createOrders(seed) }),
    script: `import Handlebars from "handlebars";
Handlebars.registerHelper("money", (cents: number) => (cents / 100).toFixed(2));
const render = Handlebars.compile(\`<h1>{{title}}</h1>
<table>{{#each orders}}<tr><td>{{customer}}</td><td>{{quantity}}</td><td>{{money priceCents}}</td></tr>{{/each}}</table>
{{#unless orders}}<p>No orders.</p>{{/unless}}\`);
export default (data: object) => render(data);`,
  },
  {
    name: "exceljs",
    packages: ["exceljs"],
    createInput: createOrders,
    script: `import ExcelJS from "exceljs";
export default async function exportOrders(orders: object[]) {
  const workbook = new ExcelJS.Workbook();
  const sheet = workbook.addWorksheet("Orders");
  sheet.columns = ["id", "customer", "region", "quantity", "priceCents"].map((key) => ({ header: key, key }));
  sheet.addRows(orders);
  sheet.getRow(1).font = { bold: true };
  return new Uint8Array(await workbook.xlsx.writeBuffer()).toBase64();
}`,
    async extractContent(value) {
      const workbook = await new ExcelJS.Workbook().xlsx.load(decodeBase64(value));
      return workbook.worksheets.map((sheet) => [sheet.name, sheet.getCell("A1").font, sheet.getSheetValues()]);
    },
  },
  {
    name: "pdf-lib",
    packages: ["pdf-lib"],
    createInput: createOrders,
    script: `import { PDFDocument, StandardFonts } from "pdf-lib";
export default async function createInvoice(orders: { id: number; customer: string; priceCents: number }[]) {
  const document = await PDFDocument.create();
  const font = await document.embedFont(StandardFonts.Helvetica);
  const page = document.addPage();
  page.drawText("Invoice", { x: 50, y: 780, size: 24, font });
  orders.forEach(({ id, customer, priceCents }, index) => {
    page.drawText(\`\${id}  \${customer}  \${(priceCents / 100).toFixed(2)}\`, { x: 50, y: 740 - index * 18, size: 11, font });
  });
  return document.saveAsBase64();
}`,
    async extractContent(value) {
      const document = await PDFDocument.load(decodeBase64(value));
      return document.getPages().map((page) => {
        const streams = document.context.lookup(page.node.Contents(), PDFArray).asArray();
        return streams.map((reference) => {
          const stream = document.context.lookup(reference);
          if (!(stream instanceof PDFRawStream)) throw new Error(`PDF object ${reference} is not a stream.`);
          return new TextDecoder().decode(decodePDFRawStream(stream).decode());
        });
      });
    },
  },
  {
    name: "papaparse",
    packages: ["papaparse"],
    createInput: (seed) =>
      `id,customer,quantity,priceCents\n${formatOrders(
        seed,
        ({ id, customer, region, quantity, priceCents }) => `${id},"${customer}, ${region}",${quantity},${priceCents}`,
      )}`,
    script: `import Papa from "papaparse";
export default function addTotals(csv: string) {
  const { data } = Papa.parse<{ quantity: number; priceCents: number }>(csv, { header: true, dynamicTyping: true });
  return Papa.unparse(data.map((row) => ({ ...row, totalCents: row.quantity * row.priceCents })));
}`,
  },
  {
    name: "date-fns",
    packages: ["date-fns"],
    createInput: createOrders,
    script: `import { addBusinessDays, differenceInCalendarDays, endOfQuarter, format, parseISO } from "date-fns";
export default function schedule(orders: { id: number; date: string; quantity: number }[]) {
  return orders.map(({ id, date, quantity }) => {
    const due = addBusinessDays(parseISO(date), quantity);
    return { id, due: format(due, "EEE d MMM yyyy"), daysLeftInQuarter: differenceInCalendarDays(endOfQuarter(due), due) };
  });
}`,
  },
  {
    name: "marked",
    packages: ["marked"],
    createInput: (seed) =>
      `# Report ${seed}\n\nOrders of the *last* week.\n\n${formatOrders(
        seed,
        ({ id, customer, region }) => `- **${customer}** placed [order ${id}](/orders/${id}) in \`${region}\``,
      )}\n`,
    script: `import { marked } from "marked";
export default (markdown: string) => marked.parse(markdown);`,
  },
  {
    name: "ajv",
    packages: ["ajv"],
    createInput: createOrders,
    script: `import Ajv from "ajv";
const validate = new Ajv({ allErrors: true }).compile({
  type: "object",
  required: ["id", "customer", "quantity"],
  properties: {
    id: { type: "integer" },
    customer: { type: "string", minLength: 1 },
    region: { enum: ["north", "south", "east", "west"] },
    quantity: { type: "integer", minimum: 1, maximum: 8 },
  },
});
export default function findErrors(orders: { id: number }[]) {
  return orders.flatMap((order) => (validate(order) ? [] : [{ id: order.id, errors: validate.errors }]));
}`,
  },
  {
    name: "fast-xml-parser",
    packages: ["fast-xml-parser"],
    createInput: (seed) =>
      `<?xml version="1.0"?><orders>${formatOrders(
        seed,
        ({ id, customer, quantity }) =>
          `<order id="${id}"><customer>${customer}</customer><quantity>${quantity}</quantity></order>`,
      )}</orders>`,
    script: `import { XMLParser } from "fast-xml-parser";
export default function findBulkOrders(xml: string) {
  const { orders } = new XMLParser({ ignoreAttributes: false }).parse(xml);
  return orders.order.filter((order: { quantity: number }) => order.quantity > 4);
}`,
  },
];
