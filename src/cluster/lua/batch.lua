-- Applies the batch once: a repeated batch gets the stored reply. Returns nil if the caller is no longer a member.

local INBOX_TTL_MS = 600000

-- At `maxmemory`, Redis lets a script continue once it has made a write that needs no memory. Runs must still end then.
call('XTRIM', INBOX .. memberId, 'MINID', inboxCursor)
call('XDEL', INBOX .. memberId, inboxCursor)

if batchNumber == 0 then
  local policy = string.match(call('INFO', 'memory'), 'maxmemory_policy:(%S+)')
  if policy ~= 'noeviction' then
    return redis.error_reply('ERR maxmemory-policy must be noeviction, but is ' .. policy)
  end
end
if totals.serverId ~= serverId then
  -- Runs are compared by sequence number, because a failback restores an earlier `serverId`.
  totals.serverId, totals.lastLostSequence = serverId, totals.sequence
  for _, id in ipairs(call('ZRANGE', LEASES, 0, -1)) do commands.evict(id) end
end

local isAccepted = batchNumber == 0 or isMember(memberId)
local results = {}
if isAccepted then
  call('ZADD', LEASES, now + leaseMs, memberId)
  local lastNumber, lastReply = string.match(call('HGET', REPLIES, memberId) or '', '^(%d+) (.*)')
  if tonumber(lastNumber) == batchNumber then return lastReply end
  -- A connection that was replaced can still deliver an older batch.
  if batchNumber < (tonumber(lastNumber) or 0) then return false end
  local position = 5
  while position <= #ARGV do
    local length = tonumber(ARGV[position])
    local result = commands[ARGV[position + 1]](unpack(ARGV, position + 2, position + length))
    results[#results + 1], position = result or cjson.null, position + length + 1
  end
  for path, workspace in pairs(cache[WORKSPACES]) do
    if workspace and workspace.parked > 0 then resumeParkedRuns(path, workspace) end
  end
  rebasePriorities()
  enforceRetention()
end

flushCache()
for recipientId, messages in pairs(outbox) do
  if isMember(recipientId) then
    call('XADD', INBOX .. recipientId, '*', 'messages', '[' .. table.concat(messages, ',') .. ']')
    call('PEXPIRE', INBOX .. recipientId, INBOX_TTL_MS)
  end
end
if not isAccepted then return false end

-- cjson encodes an empty table as an object.
local function toArray(values) return values[1] ~= nil and values or nil end
local reply = cjson.encode({
  results = toArray(results), jobUpdates = toArray(jobUpdates), nodeIds = toArray(call('HKEYS', NODES)),
})
if isMember(memberId) then call('HSET', REPLIES, memberId, batchNumber .. ' ' .. reply) end
return reply
