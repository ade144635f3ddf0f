-- A run's transitions: queued -> running -> completed or failed, or queued -> failed. None is ever reversed.

local function loadWorkspace(path)
  return load(WORKSPACES, path) or load(WORKSPACES, path, {
    queued = 0, running = 0, completed = 0, failed = 0, bytes = 0, parked = 0, blocked = 0, scopes = 0, round = 0,
    retainedBytes = { attached = 0, detached = 0 },
  })
end

local function getStateTuple(run) return join(run.state, run.sequence, run.id) end
local function getBacklogTuple(run) return join('backlog', run.workspace, run.order, run.id) end
local function getDeadlineTuple(run) return join('deadline', pad(run.queuedAt + run.queueTimeoutMs), run.id) end
local function getScopeField(run) return join('scope', run.workspace, run.scope) end
local function getParkedTuple(run)
  return join('parked', run.workspace, run.scope == '' and 'direct' or 'tools', run.order, run.id)
end

local function unpark(run)
  if not run.isParked then return end
  run.isParked = nil
  increment(loadWorkspace(run.workspace), 'parked', -1)
  call('ZREM', INDEX, getParkedTuple(run))
end

local function setBlocked(run, isBlocked)
  increment(loadWorkspace(run.workspace), 'blocked', (isBlocked and 1 or 0) - (run.isBlocked and 1 or 0))
  run.isBlocked = isBlocked or nil
end

local function dequeue(run, workspace)
  unpark(run)
  call('ZREM', INDEX, getStateTuple(run), getBacklogTuple(run))
  if run.queueTimeoutMs then call('ZREM', INDEX, getDeadlineTuple(run)) end
  if workspace.queued == 1 then call('SREM', BACKLOGGED, run.workspace) end
  local scope = load(METADATA, getScopeField(run))
  scope.queued = scope.queued - 1
  if scope.queued == 0 then cache[METADATA][getScopeField(run)], workspace.scopes = false, workspace.scopes - 1 end
end

-- The only transition function, so the counts always sum to the number of admitted runs.
local function setState(run, state)
  local workspace = loadWorkspace(run.workspace)
  if run.state == 'queued' then dequeue(run, workspace) end
  if run.state == 'running' then
    call('ZREM', INDEX, getStateTuple(run))
    setBlocked(run, false)
    increment(load(NODES, run.nodeId), 'running', -1)
  end
  for _, counts in ipairs({ totals, totals[run.kind], workspace }) do
    if run.state then increment(counts, run.state, -1) end
    increment(counts, state, 1)
  end
  run.state = state
  call('ZADD', INDEX, 0, getStateTuple(run))
end

local function getRetentionClass(run) return run.isDetached and 'detached' or 'attached' end
local function getExpiryTuple(run)
  return join('expiry', getRetentionClass(run), pad(run.endedAt + run.maxAgeMs), run.id)
end

local function getRetainedTuple(run) return join('retained', getRetentionClass(run), run.workspace, pad(run.endedAt), run.id) end

-- `sign` is 1 when the record is stored, and -1 when it is deleted.
local function updateRetainedBytes(run, sign)
  local class, sizes = getRetentionClass(run), loadWorkspace(run.workspace).retainedBytes
  local function getSizeTuple() return join('size', class, pad(sizes[class]), run.workspace) end
  call('ZREM', INDEX, getSizeTuple())
  for _, counts in ipairs({ totals.retainedBytes, sizes }) do increment(counts, class, sign * run.bytes) end
  if sizes[class] > 0 then call('ZADD', INDEX, 0, getSizeTuple()) end
end

-- Returns the new reference count. The module's text is deleted with its last reference.
local function updateModuleReferences(key, amount)
  local field = join('module', key)
  local count = load(METADATA, field, 0) + amount
  cache[METADATA][field] = count > 0 and count
  if count == 0 then call('HDEL', MODULES, key) end
  return count
end

function commands.storeModule(key, text)
  if load(METADATA, join('module', key)) then call('HSET', MODULES, key, text) end
end

local function endRun(run, errorCode, hasFailure, cpuTimeMs, resultBytes)
  for key in pairs(run.moduleSizes or {}) do updateModuleReferences(key, -1) end
  run.moduleSizes = nil
  setState(run, errorCode and 'failed' or 'completed')
  increment(loadWorkspace(run.workspace), 'bytes', -run.bytes)
  totals.bytes = totals.bytes - run.bytes
  run.errorCode, run.endedAt, run.bytes = errorCode, now, 1024 + resultBytes
  updateRetainedBytes(run, 1)
  call('ZADD', INDEX, 0, getExpiryTuple(run), 0, getRetainedTuple(run))
  if errorCode then increment(totals.failedByCode, errorCode, 1) end
  if hasFailure then call('ZADD', INDEX, 0, join('failure', run.sequence, run.id)) end

  local usageField = join(pad(now - now % 3600000), run.workspace)
  local usage = load(USAGE, usageField) or load(USAGE, usageField, { runs = 0, failures = 0, cpuTimeMs = 0 })
  if usage.runs == 0 then call('ZADD', INDEX, 0, join('usage', usageField)) end
  usage.runs, usage.cpuTimeMs = usage.runs + 1, usage.cpuTimeMs + cpuTimeMs
  if hasFailure then usage.failures = usage.failures + 1 end
end

local function deleteIdempotencyKey(run)
  if run.idempotencyKey then cache[METADATA][join('idempotency', run.idempotencyKey)], run.idempotencyKey = false, nil end
end

-- Ends a run for which no node will report a result.
local function failRun(run, errorCode, limitName)
  -- Its `submit` has not succeeded, so a retry must not be given this run.
  if run.clientId and run.state == 'queued' then deleteIdempotencyKey(run) end
  endRun(run, errorCode, true, 0, 0)
  run.limitName = limitName
  table.insert(jobUpdates, { 'remove', run.id })
  if not run.isDetached then commands.send(run.clientId, cjson.encode({ 'fail', run.id, errorCode, limitName })) end
end

local function failIfObsolete(run)
  if tonumber(run.sequence) <= totals.lastLostSequence then return failRun(run, 'RUN_LOST') end
  if run.clientId and not isMember(run.clientId) then return failRun(run, 'DENO_EXECUTION_CANCELLED') end
end

-- Returns the remaining number of concurrent runs under the Workspace's limit, without counting its earlier runs.
local function countFreeSlots(workspace) return (workspace.maxRunning or math.huge) - workspace.running end

-- Also applies the nodes' own limits for one Workspace.
local function countUsableSlots(workspace)
  return math.min(countFreeSlots(workspace), totals.slotsPerWorkspace - workspace.running)
end

function commands.claim(runId)
  local run = load(RUNS, runId)
  if run and run.state == 'queued' then failIfObsolete(run) end
  if not run or run.state ~= 'queued' then return run and run.state == 'running' and 'duplicate' or 'ended' end
  local workspace = loadWorkspace(run.workspace)
  if workspace.maxRunning then
    local rank = call('ZLEXCOUNT', INDEX, '[' .. join('backlog', run.workspace, ''), '(' .. getBacklogTuple(run))
    -- A tool's handler may be awaiting a direct run, so each run that is blocked on a tool allows one more.
    local canOverflow = run.scope == '' and workspace.blocked > 0 and countFreeSlots(workspace) + workspace.blocked > 0
    if rank >= countFreeSlots(workspace) and not canOverflow then return 'limited' end
  end
  setState(run, 'running')
  run.nodeId, run.startedAt = memberId, now
  increment(load(NODES, memberId), 'running', 1)
  totals.virtualTime = math.max(totals.virtualTime, run.virtualTime)
  workspace.round = math.max(workspace.round, tonumber(run.order))
  return now - run.queuedAt
end

local finishedCounts = {}
function commands.finish(runId, errorCode, hasFailure, cpuTimeMs, resultBytes, record, response)
  local run = load(RUNS, runId)
  endRun(run, errorCode ~= '' and errorCode or nil, hasFailure == 'true', tonumber(cpuTimeMs), #record + resultBytes)
  run.record = record
  increment(finishedCounts, run.workspace, 1)
  if run.isDetached then return end
  commands.send(run.clientId, '["end",' .. cjson.encode(runId) .. ',' .. record .. ',' .. response .. ']')
end

function commands.stop(runId, errorCode)
  local run = load(RUNS, runId)
  if run and run.state == 'queued' then return failRun(run, errorCode) end
  if run and run.state == 'running' and errorCode == 'DENO_EXECUTION_CANCELLED' then
    commands.send(run.nodeId, cjson.encode({ 'cancel', runId }))
  end
end

function commands.setBlocked(runId, isBlocked) setBlocked(load(RUNS, runId), isBlocked == 'true') end

-- The job is delayed in BullMQ, so that nodes can fetch other Workspaces' jobs that are behind it.
local retryDelays = {}
function commands.park(runId, retryDelayMs)
  local run = load(RUNS, runId)
  -- If the caller's lock had expired, another node may be running the job, or have stored its result there.
  if run and (run.state == 'running' or run.isDetached and run.record) then return end
  if not run or run.state ~= 'queued' then return table.insert(jobUpdates, { 'remove', runId }) end
  unpark(run)
  run.isParked, retryDelays[runId] = true, tonumber(retryDelayMs)
  increment(loadWorkspace(run.workspace), 'parked', 1)
  call('ZADD', INDEX, 0, getParkedTuple(run))
end

-- Resumes as many parked runs as could start, and one for each run that finished, so that new runs cannot starve them.
local function resumeParkedRuns(path, workspace)
  local count = countUsableSlots(workspace) - (workspace.queued - workspace.parked)
  if not workspace.maxRunning and finishedCounts[path] then count = math.max(count, finishedCounts[path]) end
  for position = 1, math.min(workspace.parked, math.max(count, count + workspace.blocked)) do
    local directId = scanIndex(join('parked', path, 'direct'), 1)[1]
    local otherId = position <= count and scanIndex(join('parked', path, 'tools'), 1)[1]
    local run, other = directId and load(RUNS, directId), otherId and load(RUNS, otherId)
    if other and (not run or other.order < run.order) then run = other end
    if not run then return end
    unpark(run)
    table.insert(jobUpdates, { 'resume', run.id, retryDelays[run.id] or 0 })
  end
end
