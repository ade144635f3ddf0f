// The streaming response formats of the three model APIs.

export interface ModelToolCall {
  name: string;
  /** The namespace of one of OpenAI's functions. */
  namespace?: string;
  /** An object for a function, or the text of one of OpenAI's custom tools. */
  input: Record<string, unknown> | string;
}

export interface ModelReply {
  /** Each is a separate message, where the API has that concept. */
  texts?: string[];
  toolCall?: ModelToolCall;
}

type StreamEvent = Record<string, unknown>;
export type StreamEncoder = (reply: ModelReply, id: number) => StreamEvent[];

const INPUT_TOKENS = 100;
const OUTPUT_TOKENS = 10;
export const TOKENS_PER_REQUEST = INPUT_TOKENS + OUTPUT_TOKENS;

export const encodeAnthropicStream: StreamEncoder = ({ texts = [], toolCall }, id) => {
  const blocks: [start: StreamEvent, delta: StreamEvent][] = texts.map((text) => [
    { type: "text", text: "" },
    { type: "text_delta", text },
  ]);
  if (toolCall) {
    blocks.push([
      { type: "tool_use", id: `toolu_${id}`, name: toolCall.name, input: {} },
      { type: "input_json_delta", partial_json: JSON.stringify(toolCall.input) },
    ]);
  }
  const usage = { input_tokens: INPUT_TOKENS, output_tokens: 0 };
  const message = { id: `msg_${id}`, type: "message", role: "assistant", model: "mock", content: [], usage };
  return [
    { type: "message_start", message },
    ...blocks.flatMap(([start, delta], index) => [
      { type: "content_block_start", index, content_block: start },
      { type: "content_block_delta", index, delta },
      { type: "content_block_stop", index },
    ]),
    {
      type: "message_delta",
      delta: { stop_reason: toolCall ? "tool_use" : "end_turn" },
      usage: { output_tokens: OUTPUT_TOKENS },
    },
    { type: "message_stop" },
  ];
};

export const encodeOpenAiStream: StreamEncoder = ({ texts = [], toolCall }, id) => {
  const events: StreamEvent[] = [{ type: "response.created", response: { id: `resp_${id}` } }];
  for (const [index, text] of texts.entries()) {
    const item = { type: "message", id: `msg_${id}_${index}`, role: "assistant" };
    events.push(
      { type: "response.output_item.added", item: { ...item, content: [] } },
      { type: "response.output_text.delta", item_id: item.id, delta: text },
      { type: "response.output_item.done", item: { ...item, content: [{ type: "output_text", text }] } },
    );
  }
  if (toolCall) {
    const { input, ...identifier } = toolCall;
    const payload =
      typeof input === "string"
        ? { type: "custom_tool_call", input }
        : { type: "function_call", arguments: JSON.stringify(input) };
    events.push({ type: "response.output_item.done", item: { call_id: `call_${id}`, ...identifier, ...payload } });
  }
  const usage = { input_tokens: INPUT_TOKENS, output_tokens: OUTPUT_TOKENS, total_tokens: TOKENS_PER_REQUEST };
  return [...events, { type: "response.completed", response: { id: `resp_${id}`, usage } }];
};

export const encodeGeminiStream: StreamEncoder = ({ texts = [], toolCall }) => {
  const parts: StreamEvent[] = texts.map((text) => ({ text }));
  if (toolCall) parts.push({ functionCall: { name: toolCall.name, args: toolCall.input } });
  const usageMetadata = {
    promptTokenCount: INPUT_TOKENS,
    candidatesTokenCount: OUTPUT_TOKENS,
    totalTokenCount: TOKENS_PER_REQUEST,
  };
  return [{ candidates: [{ content: { role: "model", parts }, finishReason: "STOP" }], usageMetadata }];
};
