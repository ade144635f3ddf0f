--[[
  The state that BullMQ does not have. The files of this directory are concatenated into one script, which applies a
  member's batch of commands atomically. `Commands` in ../protocol.ts documents them.

  KEYS[1] leases      Sorted set: member id -> expiry time
  KEYS[2] replies     Hash: member id -> the number and reply of its last batch
  KEYS[3] nodes       Hash: node id -> JSON
  KEYS[4] runs        Hash: run id -> JSON
  KEYS[5] workspaces  Hash: path -> JSON
  KEYS[6] backlogged  Set: the Workspaces that have queued runs
  KEYS[7] usage       Hash: hour and path -> JSON
  KEYS[8] metadata    Hash: the totals, the scopes that have queued runs, idempotency keys and modules' reference counts
  KEYS[9] index       Sorted set, in lexicographic order: NUL-separated tuples, of which the first part names an index
  KEYS[10] modules    Hash: module key -> text, while an unfinished submitted run refers to it
  KEYS[11] inbox      The prefix of each member's stream of messages

  ARGV[1] member id
  ARGV[2] batch number, 0 to join
  ARGV[3] lease duration in milliseconds
  ARGV[4] id of the last inbox entry that the member has processed
  ARGV[5...] commands, each as its length, its name and its arguments
]]
local LEASES, REPLIES, NODES, RUNS, WORKSPACES, BACKLOGGED, USAGE, METADATA, INDEX, MODULES, INBOX = unpack(KEYS)
local memberId, batchNumber, leaseMs, inboxCursor = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local call, commands = redis.call, {}
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- It changes with a restart or a failover, either of which may have lost claims.
local serverId = string.match(call('INFO', 'server'), 'run_id:(%w%w%w%w%w%w%w%w)')

-- A write-back cache of JSON hash fields. The value `false` deletes the field.
local cache = { [NODES] = {}, [RUNS] = {}, [WORKSPACES] = {}, [USAGE] = {}, [METADATA] = {} }
local function load(key, field, default)
  local value = cache[key][field]
  if value == nil then
    local json = call('HGET', key, field)
    value = json and cjson.decode(json)
  end
  cache[key][field] = value or default or false
  return cache[key][field]
end

local function flushCache()
  for key, values in pairs(cache) do
    for field, value in pairs(values) do
      if value then call('HSET', key, field, cjson.encode(value)) else call('HDEL', key, field) end
    end
    cache[key] = {}
  end
end

local function increment(counts, name, amount)
  counts[name] = (counts[name] or 0) + amount
end

local function join(...) return table.concat({ ... }, '\0') end
local function pad(number) return string.format('%014.0f', number) end

-- Returns the last part of the first `count` tuples that start with `prefix`, and precede `upperBound` if it is given.
local function scanIndex(prefix, count, upperBound)
  local maximum = upperBound and join(prefix, upperBound) or prefix .. '\1'
  local tuples = call('ZRANGEBYLEX', INDEX, '[' .. prefix .. '\0', '(' .. maximum, 'LIMIT', 0, count)
  for position, tuple in ipairs(tuples) do tuples[position] = string.match(tuple, '.*%z(.*)') end
  return tuples
end

local liveMembers = {}
local function isMember(id)
  if liveMembers[id] == nil then liveMembers[id] = call('ZSCORE', LEASES, id) ~= false end
  return liveMembers[id]
end

local outbox = {}
function commands.send(recipientId, message)
  outbox[recipientId] = outbox[recipientId] or {}
  table.insert(outbox[recipientId], message)
end

local totals = load(METADATA, 'totals', {
  sequence = 0, virtualTime = 0, priorityBase = 0, queued = 0, running = 0, bytes = 0, slots = 0, slotsPerWorkspace = 0,
  direct = {}, agent = {}, failedByCode = {}, workers = {}, retainedBytes = { attached = 0, detached = 0 },
})
if math.abs(now - (totals.memoryReadAt or 0)) > 100 then
  local info = call('INFO', 'memory')
  totals.memoryReadAt, totals.usedMemory = now, tonumber(string.match(info, 'used_memory:(%d+)'))
  totals.maxMemory = tonumber(string.match(info, 'maxmemory:(%d+)'))
end
local maxMemory = totals.maxMemory > 0 and totals.maxMemory or math.huge

-- The changes that the member must make through BullMQ's API.
local jobUpdates = {}
