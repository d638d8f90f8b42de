-- One node's sync, for all its breakers. KEYS[1] is the fleet's key, and ARGV[1] the request in JSON.
-- Returns a header, an answer for each report, and a notice for each breaker that has changed since the node's cursor.

local CHANGES_KEPT = 1024
local changes_key, node_key = prefix .. 'changes', prefix .. 'node:' .. request.node

local fleet = read(KEYS[1], FLEET)
local is_new = not fleet
fleet = fleet or { epoch = request.spare_epoch, changes = 0 }
-- Redis checks its memory only at a script's first write, so this one makes a full or read-only server fail every sync.
write(KEYS[1], fleet, TTL_MARGIN)
if is_new then redis.call('DEL', changes_key) end

local changes_before, is_urgent = fleet.changes, false

local function commit(breaker)
  local is_changed = breaker.is_urgent or breaker.is_changed
  if is_changed or breaker.is_dirty then save(breaker) end
  if is_changed then
    call('RPUSH', changes_key, breaker.name)
    fleet.changes = (fleet.changes + 1) % LARGEST
  end
  is_urgent = is_urgent or breaker.is_urgent
end

local function view_of(breaker)
  local record = breaker.record
  local view = {
    name = breaker.name, generation = record.generation, changed_by = record.changed_by, reset = record.reset,
    active = record.active, mixed = record.mixed, outside = breaker.is_tripped_outside,
    plain = record.plain, plain_taken = breaker.is_plain_taken,
  }
  if record.state == 'open' then
    view.opening = {
      node = record.node, policy = record.policy, wait = left(record.ends), level = record.level,
      rule = record.rule, bad = record.bad, calls = record.calls, why = record.why,
      successes = record.successes, failures = record.failures, granted = record.granted,
      resumes_in = left(record.resumes),
    }
  end
  if record.order_at > 0 then
    local force, lasting = force_of(record)
    view.order = {
      id = record.order_at, by = record.order_by, node = record.order_node,
      force = force, reason = record.reason, lasting = lasting,
    }
  end
  return view
end

local function answer(report)
  local breaker = load(report.name)
  local record = breaker.record
  breaker.is_transient = report.transient
  restore(breaker, report, request.epoch == fleet.epoch)
  breaker.is_current = request.epoch == fleet.epoch and report.generation == record.generation
  if report.plain then read_plain(breaker) end
  if report.reset_ago then reset(breaker, report) end
  if report.order then apply_order(breaker, report) end
  store_entry(breaker, report)
  recount(breaker, report)
  if report.proposal and breaker.is_current then apply_proposal(breaker, report) end
  if holds_lease(breaker, report) then apply_claim(breaker, report) end

  local lease, summed, deferred
  if record.state == 'open' then
    if report.wants and record.holder ~= report.member then request_lease(breaker, report) end
    lease = lease_for(breaker, report.member)
  elseif report.recheck and breaker.is_current then
    if may_sum(breaker) then summed = sums(breaker) else deferred = true end
  end
  if report.plain then write_plain(breaker) end
  commit(breaker)

  local view = view_of(breaker)
  view.lease, view.sums, view.deferred = lease, summed, deferred
  return cjson.encode(view)
end

-- A request on which its node gave up can still arrive, after later ones.
local answers, notices = {}, {}
if #request.reports > 0 then
  local node = read(node_key, NODE)
  if node and node.serial >= request.serial then
    return { cjson.encode({ epoch = fleet.epoch, cursor = fleet.changes, overtaken_by = node.serial }), {}, {} }
  end
  write(node_key, { serial = request.serial }, TTL_MARGIN)
  for i, report in ipairs(request.reports) do answers[i] = answer(report) end
end

for _, name in ipairs(changed_plain_keys(request.plain)) do
  local breaker = load(name)
  read_plain(breaker)
  write_plain(breaker)
  commit(breaker)
  notices[#notices + 1] = cjson.encode(view_of(breaker))
end

if fleet.changes ~= changes_before then
  write(KEYS[1], fleet, TTL_MARGIN)
  redis.call('LTRIM', changes_key, -CHANGES_KEPT, -1)
  redis.call('PEXPIRE', changes_key, TTL_MARGIN)
end
if is_urgent then redis.call('PUBLISH', prefix .. 'news', request.node) end

local missed, names = fleet.changes - request.cursor, {}
if request.epoch == fleet.epoch and missed > 0 and missed <= CHANGES_KEPT then
  names = call('LRANGE', changes_key, -missed, -1)
end
local is_noticed = {}
for _, name in ipairs(names) do
  if not is_noticed[name] then notices[#notices + 1] = cjson.encode(view_of(load(name))) end
  is_noticed[name] = true
end

local is_behind = request.epoch ~= fleet.epoch or #names ~= missed
return { cjson.encode({ epoch = fleet.epoch, cursor = fleet.changes, behind = is_behind }), answers, notices }
