-- Queue limits, and the priorities of start-time fair queuing.

local MAX_PRIORITY = 2 ^ 21 - 1

local function getPriority(run) return math.max(1, math.min(MAX_PRIORITY, run.virtualTime - totals.priorityBase)) end

local function enqueue(run, workspace)
  for key, byteCount in pairs(run.moduleSizes or {}) do
    if updateModuleReferences(key, 1) == 1 then run.bytes = run.bytes + byteCount end
  end
  local scope = load(METADATA, getScopeField(run), { queued = 0, virtualTime = 0, order = 0 })
  if scope.queued == 0 then workspace.scopes = workspace.scopes + 1 end
  if workspace.queued == 0 then call('SADD', BACKLOGGED, run.workspace) end
  -- The scopes of a Workspace divide its share, so more Threads do not give it a larger one.
  scope.virtualTime = math.max(scope.virtualTime, totals.virtualTime) + workspace.scopes
  scope.order, scope.queued = math.max(scope.order, workspace.round) + 1, scope.queued + 1
  totals.sequence, totals.bytes, workspace.bytes = totals.sequence + 1, totals.bytes + run.bytes, workspace.bytes + run.bytes
  run.sequence, run.order, run.virtualTime = pad(totals.sequence), pad(scope.order), scope.virtualTime
  run.clientId, run.queuedAt, cache[RUNS][run.id] = memberId, now, run
  setState(run, 'queued')
  local allTuple, workspaceTuple = join('all', run.sequence, run.id), join('workspace', run.workspace, run.sequence, run.id)
  call('ZADD', INDEX, 0, allTuple, 0, workspaceTuple, 0, getBacklogTuple(run))
  if run.queueTimeoutMs then call('ZADD', INDEX, 0, getDeadlineTuple(run)) end
end

-- Returns the limit's name. For a shared limit, also returns the field that it bounds, its value and the exempt amount.
local function findViolation(workspace, limits)
  -- A run for which a slot is free does not count as waiting.
  local freeSlots = math.max(0, totals.slots - totals.running)
  local ownFreeSlots = math.max(0, math.min(freeSlots, countFreeSlots(workspace)))
  if workspace.queued - ownFreeSlots > (limits.runsPerWorkspace or math.huge) then return 'runsPerWorkspace' end
  if workspace.queued - ownFreeSlots > limits.runs then return 'runs' end
  if totals.queued - freeSlots > limits.runs then return 'runs', 'queued', limits.runs, ownFreeSlots end
  if totals.bytes > limits.bytes then return 'bytes', 'bytes', limits.bytes, 0 end
  -- BullMQ cannot fetch a job from a Redis that is at `maxmemory`, so admission stops well below it.
  if totals.bytes > maxMemory / 3 then return 'memory', 'bytes', maxMemory / 3, 0 end
  if totals.usedMemory > maxMemory * 0.9 then return 'memory' end
end

-- If the submitter is within its fair share, the newest run of the Workspace with the largest queue is evicted instead.
local function selectRunToEvict(run, field, limit, exemptAmount)
  local path, own = run.workspace, loadWorkspace(run.workspace)
  if not field or (own.queued > 1 and own[field] - exemptAmount > limit / call('SCARD', BACKLOGGED)) then return run end
  for _, candidate in ipairs(call('SRANDMEMBER', BACKLOGGED, 256)) do
    if loadWorkspace(candidate)[field] > loadWorkspace(path)[field] then path = candidate end
  end
  if path == run.workspace then return run end
  local prefix = join('backlog', path)
  local newest = call('ZREVRANGEBYLEX', INDEX, '(' .. prefix .. '\1', '[' .. prefix .. '\0', 'LIMIT', 0, 1)[1]
  return load(RUNS, string.match(newest, '.*%z(.*)'))
end

local function getRetentionBytes(maxBytes) return math.min(maxBytes, maxMemory / 8) end

local function createAdmission(run, limits)
  local admission = { runId = run.id, priority = getPriority(run) }
  if not run.isDetached then return admission end
  admission.retentionBytes, admission.storedModules = getRetentionBytes(limits.maxResultBytes), {}
  for key in pairs(run.moduleSizes or {}) do admission.storedModules[key] = call('HEXISTS', MODULES, key) == 1 end
  return admission
end

function commands.admit(runJson, limitsJson)
  local run, limits = cjson.decode(runJson), cjson.decode(limitsJson)
  local idempotencyField = run.idempotencyKey and join('idempotency', run.idempotencyKey)
  local existing = load(RUNS, idempotencyField and load(METADATA, idempotencyField) or run.id)
  if existing then
    if existing.fingerprint ~= run.fingerprint then return { runId = existing.id, isConflict = true } end
    -- Its client may have died before it added the job.
    if existing.state ~= 'queued' or not existing.clientId then return { runId = existing.id } end
    existing.clientId = memberId
    return createAdmission(existing, limits)
  end
  local workspace = loadWorkspace(run.workspace)
  workspace.maxRunning = limits.maxRunningPerWorkspace
  if run.isDetached then totals.maxResultBytes = limits.maxResultBytes end
  if idempotencyField then cache[METADATA][idempotencyField] = run.id end
  enqueue(run, workspace)
  if run.errorCode then failRun(run, run.errorCode) end
  while run.state == 'queued' do
    local limitName, field, limit, exemptAmount = findViolation(workspace, limits)
    if not limitName then return createAdmission(run, limits) end
    failRun(selectRunToEvict(run, field, limit, exemptAmount), 'QUEUE_FULL', limitName)
  end
  return { runId = run.id, errorCode = run.errorCode, limitName = run.limitName }
end

function commands.detach(runId)
  local run = load(RUNS, runId)
  if run then run.clientId = nil end
  return run and run.limitName or nil
end

-- Virtual time only increases and BullMQ's priorities are bounded, so queued jobs are periodically renumbered.
local function rebasePriorities()
  if totals.virtualTime - totals.priorityBase > MAX_PRIORITY / 2 then
    totals.priorityBase, totals.rebaseCursor, totals.rebaseEnd = totals.virtualTime, '', pad(totals.sequence + 1)
  end
  if not totals.rebaseCursor then return end
  local minimum, maximum = '(' .. join('queued', totals.rebaseCursor), '(' .. join('queued', totals.rebaseEnd)
  totals.rebaseCursor = nil
  for _, tuple in ipairs(call('ZRANGEBYLEX', INDEX, minimum, maximum, 'LIMIT', 0, 256)) do
    local run = load(RUNS, string.match(tuple, '.*%z(.*)'))
    table.insert(jobUpdates, { 'prioritize', run.id, getPriority(run) })
    totals.rebaseCursor = join(run.sequence, run.id)
  end
end
