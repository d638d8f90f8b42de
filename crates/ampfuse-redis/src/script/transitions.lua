-- Openings, closings, and an operator's orders.

local TRIAL = {
  'ends', 'level', 'successes', 'failures', 'granted', 'resumes', 'witness',
  'lease', 'holder', 'lease_ends', 'patience', 'apart_ends', 'reset',
}
local EVIDENCE = { 'policy', 'paced', 'rule', 'bad', 'calls', 'why' }
local MAX_CLOCK_SKEW = 86400000

-- Starts a generation, which voids every vote, count and lease of the one before.
local function enter(breaker, state, member)
  local record = breaker.record
  for _, field in ipairs(TRIAL) do record[field] = nil end
  record.state, record.generation, record.changed_by = state, next_id(record.generation), member
  breaker.is_urgent, breaker.is_current, breaker.has_new_generation = true, false, true
end

local function reopen(breaker, report)
  enter(breaker, 'open', report.member)
  breaker.record.ends, breaker.record.level = after(report.proposal.wait), report.proposal.level
end

local function open(breaker, report)
  local record = breaker.record
  reopen(breaker, report)
  for _, field in ipairs(EVIDENCE) do record[field] = report.proposal[field] end
  record.opened_at, record.node = now, request.name
end

local function close(breaker, member)
  local record = breaker.record
  enter(breaker, 'closed', member)
  for _, field in ipairs(EVIDENCE) do record[field] = nil end
  record.opened_at, record.node = nil, nil
end

local function holds_lease(breaker, report)
  local record, claim = breaker.record, report.claim
  return breaker.is_current and claim and record.holder == report.member and record.lease == claim.id
end

local function vote(breaker, report)
  if request.any then return open(breaker, report) end
  if not may_sum(breaker) then return end
  local has_majority, votes = majority(breaker, function(entry) return entry.tripped end)
  if has_majority then
    local proposal, active = report.proposal, breaker.record.active
    proposal.why = string.format('%d of %d active nodes had tripped. On this one, %s', votes, active, proposal.why)
    open(breaker, report)
  end
end

local function apply_proposal(breaker, report)
  local kind, is_open = report.proposal.kind, breaker.record.state == 'open'
  if kind == 'vote' and not is_open then
    vote(breaker, report)
  elseif kind == 'open' then
    open(breaker, report)
  elseif kind == 'reopen' and holds_lease(breaker, report) then
    reopen(breaker, report)
  elseif kind == 'close' and is_open then
    -- It needs no lease, so that a fleet that recovered while Redis was away does not open again on its return.
    close(breaker, report.member)
  end
end

-- Whether `moment` lies within the last `age`, and so after an order that took that long to arrive. A moment in the
-- future was written by a server with another clock. A node's own requests come in order, and need no such test.
local function happened_within(moment, age)
  return moment > now - age and moment <= now
end

local function reset(breaker, report)
  if breaker.record.changed_by == report.member or not happened_within(breaker.record.opened_at, report.reset_ago) then
    close(breaker, report.member)
    breaker.record.reset = true
  end
end

local function store_order(breaker, order, id, member, node)
  local record = breaker.record
  record.order_at, record.order_by, record.order_node = id, member, node
  record.force, record.reason, record.force_ends = order.force, order.reason, order.lasting and after(order.lasting)
  breaker.is_urgent = true
end

local function apply_order(breaker, report)
  local record, order = breaker.record, report.order
  if record.order_by ~= report.member and happened_within(record.order_at, order.age) then return end
  store_order(breaker, order, next_id(record.order_at, now - order.age), report.member, request.name)
end

-- Puts back what a node has heard of and Redis has lost, by evicting the record or restarting from an old snapshot.
local function restore(breaker, report, is_same_epoch)
  local record, order, closing = breaker.record, report.known_order, report.known_closing
  -- Ids are times. One far in the future comes from a damaged record, and would outrank every later order.
  local function is_newer(known, stored) return known > stored and known < now + MAX_CLOCK_SKEW end
  if order and is_newer(order.id, record.order_at) then
    store_order(breaker, order, order.id, order.by, order.node)
  end
  if closing and record.state == 'open' and is_same_epoch and is_newer(closing.generation, record.generation) then
    close(breaker, closing.by)
    record.generation, record.reset = closing.generation, closing.reset
  end
end
