import type { ModelOptions } from "../../core/provider.ts";
import type { PermissionRequest, Provider, ThreadEvent } from "../../core/threads.ts";
import type { RuntimeRoute } from "../host-context.ts";
import type { ConversationRecord } from "../record.ts";

/** What a Thread supplies to its provider. */
export interface ProviderOptions extends ModelOptions {
  provider: Provider;
  workspace: string;
  threadId: string;
  fullAccess?: boolean;
  /** The real path of the state directory. */
  home: string;
  formatHostContext(route: RuntimeRoute): string;
  onEvent(event: ThreadEvent): void;
  /** Returns undefined if the application has no permission handler. Then `isGrantedByDefault` applies. */
  askPermission(request: PermissionRequest): Promise<boolean> | undefined;
  loadConversation(): ConversationRecord;
  /** Merges `changes` into the stored record. */
  updateConversation(changes: Partial<ConversationRecord>): Promise<void>;
  /** Whether the Thread has a run or a tool call in progress, which suspends the idle timeout. */
  hasActiveOperations(): boolean;
  /** The longest time without a message from the provider. Default: 60,000 at startup, and 600,000 in a turn. */
  idleTimeoutMs?: number;
}
