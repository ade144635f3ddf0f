-- Membership, periodic cleanup and statistics.

local MAX_WORKSPACES = 100000
local MAX_ATTACHED_RECORD_BYTES = 32 * 2 ^ 20
local USAGE_RETENTION_MS = 400 * 86400000

function commands.register(slots, slotsPerWorkspace)
  local node = load(NODES, memberId, { slots = 0, slotsPerWorkspace = 0, running = 0 })
  for name, value in pairs({ slots = tonumber(slots), slotsPerWorkspace = tonumber(slotsPerWorkspace) }) do
    totals[name], node[name] = totals[name] + value - node[name], value
  end
end

-- A node's runs are lost. A client's running runs are cancelled now, and its queued runs by `failIfObsolete`.
function commands.evict(id)
  for _, runId in ipairs(scanIndex('running', -1)) do
    local run = load(RUNS, runId)
    if run.nodeId == id then failRun(run, 'RUN_LOST') end
    if run.clientId == id and not run.isDetached then commands.stop(runId, 'DENO_EXECUTION_CANCELLED') end
  end
  local node = load(NODES, id)
  if node then
    totals.slots, totals.slotsPerWorkspace = totals.slots - node.slots, totals.slotsPerWorkspace - node.slotsPerWorkspace
  end
  cache[NODES][id], liveMembers[id] = false, false
  call('ZREM', LEASES, id)
  call('HDEL', REPLIES, id)
  call('UNLINK', INBOX .. id)
end

local function deleteRecord(run)
  local allTuple, workspaceTuple = join('all', run.sequence, run.id), join('workspace', run.workspace, run.sequence, run.id)
  local failureTuple = join('failure', run.sequence, run.id)
  call('ZREM', INDEX, allTuple, workspaceTuple, failureTuple, getStateTuple(run), getExpiryTuple(run), getRetainedTuple(run))
  updateRetainedBytes(run, -1)
  deleteIdempotencyKey(run)
  cache[RUNS][run.id] = false
  if run.isDetached then table.insert(jobUpdates, { 'remove', run.id }) end
end

-- Records are evicted from the Workspace that stores the most bytes, so that it cannot evict another's.
local function selectRecordToEvict(class)
  local prefix = join('size', class)
  local sizeTuple = call('ZREVRANGEBYLEX', INDEX, '(' .. prefix .. '\1', '[' .. prefix .. '\0', 'LIMIT', 0, 1)[1]
  return scanIndex(join('retained', class, string.match(sizeTuple, '.*%z(.*)')), 1)[1]
end

local function enforceRetention()
  for class, maxBytes in pairs({ attached = MAX_ATTACHED_RECORD_BYTES, detached = totals.maxResultBytes }) do
    for _ = 1, 512 do
      if totals.retainedBytes[class] <= getRetentionBytes(maxBytes) then break end
      deleteRecord(load(RUNS, selectRecordToEvict(class)))
    end
  end
end

function commands.heartbeat()
  for _, id in ipairs(call('ZRANGEBYSCORE', LEASES, '-inf', now)) do commands.evict(id) end
  for _, runId in ipairs(scanIndex('deadline', 512, pad(now))) do commands.stop(runId, 'QUEUE_TIMEOUT') end
  for class in pairs(totals.retainedBytes) do
    for _, runId in ipairs(scanIndex(join('expiry', class), 512, pad(now))) do deleteRecord(load(RUNS, runId)) end
  end
  -- A member can die between a command and its BullMQ call. Such a run eventually reaches the head of its backlog.
  for _, path in ipairs(call('SRANDMEMBER', BACKLOGGED, 16)) do
    local workspace = loadWorkspace(path)
    for position, runId in ipairs(scanIndex(join('backlog', path), 8)) do
      local run = load(RUNS, runId)
      failIfObsolete(run)
      if position == 1 and run.state == 'queued' and (not run.isParked or countUsableSlots(workspace) > 0) then
        unpark(run)
        table.insert(jobUpdates, { 'resume', runId, 0 })
      end
    end
  end
  for _, tuple in ipairs(call('ZRANGEBYLEX', INDEX, '[usage', '(' .. join('usage', pad(now - USAGE_RETENTION_MS)), 'LIMIT', 0, 512)) do
    call('ZREM', INDEX, tuple)
    cache[USAGE][string.sub(tuple, #'usage' + 2)] = false
  end
  for _, path in ipairs(call('HLEN', WORKSPACES) > MAX_WORKSPACES and call('HRANDFIELD', WORKSPACES, 1000) or {}) do
    local workspace = loadWorkspace(path)
    local retainedBytes = workspace.retainedBytes.attached + workspace.retainedBytes.detached
    if workspace.queued + workspace.running + retainedBytes == 0 then cache[WORKSPACES][path] = false end
  end
end

function commands.countWorkers(name, amount) increment(totals.workers, name, tonumber(amount)) end

function commands.getStats(byWorkspace)
  local function loadAll(key)
    local values, fields = {}, call('HGETALL', key)
    for position = 1, #fields, 2 do values[fields[position]] = cjson.decode(fields[position + 1]) end
    for field, value in pairs(cache[key]) do values[field] = value or nil end
    return values
  end
  local oldestId = scanIndex('queued', 1)[1]
  return cjson.encode({
    totals = totals,
    nodes = loadAll(NODES),
    workspaces = byWorkspace == 'true' and loadAll(WORKSPACES) or nil,
    oldestQueuedMs = oldestId and now - load(RUNS, oldestId).queuedAt or 0,
  })
end
