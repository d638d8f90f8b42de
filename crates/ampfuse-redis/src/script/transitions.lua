-- Openings, closings, and an operator's orders.

local TRIAL = {
  'ends', 'level', 'successes', 'failures', 'granted', 'resumes', 'witness',
  'lease', 'holder', 'lease_ends', 'patience', 'apart_ends', 'reset',
}
local GROUNDS = { 'policy', 'paced', 'rule', 'bad', 'calls', 'why' }

-- Starts a generation, which voids every vote, count and lease of the one before.
local function enter(breaker, state, member)
  local record = breaker.record
  for _, field in ipairs(TRIAL) do record[field] = nil end
  record.state, record.generation, record.changed_by = state, succeeding(record.generation), member
  breaker.is_urgent, breaker.is_current, breaker.has_moved = true, false, true
end

local function reopen(breaker, report)
  enter(breaker, 'open', report.member)
  breaker.record.ends, breaker.record.level = after(report.motion.wait), report.motion.level
end

local function open(breaker, report)
  local record = breaker.record
  reopen(breaker, report)
  for _, field in ipairs(GROUNDS) do record[field] = report.motion[field] end
  record.opened_at, record.node = now, request.name
end

local function close(breaker, member)
  local record = breaker.record
  enter(breaker, 'closed', member)
  for _, field in ipairs(GROUNDS) do record[field] = nil end
  record.opened_at, record.node = nil, nil
end

local function holds_lease(breaker, report)
  local record, claim = breaker.record, report.claim
  return breaker.is_current and claim and record.holder == report.member and record.lease == claim.id
end

local function vote(breaker, report)
  if request.any then return open(breaker, report) end
  if not may_judge(breaker) then return end
  local is_carried, votes = most(breaker, function(entry) return entry.tripped end)
  if is_carried then
    local motion, active = report.motion, breaker.record.active
    motion.why = string.format('%d of %d active nodes had tripped. On this one, %s', votes, active, motion.why)
    open(breaker, report)
  end
end

local function move(breaker, report)
  local kind, is_open = report.motion.kind, breaker.record.state == 'open'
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

-- Whether the fleet did something after an order that was held up for `age`. A moment in the future is that of a
-- server with another clock, and says nothing. A node's own requests need no such test, since they come in order.
local function is_since(moment, age)
  return moment > now - age and moment <= now
end

local function reset(breaker, report)
  if breaker.record.changed_by == report.member or not is_since(breaker.record.opened_at, report.reset_ago) then
    close(breaker, report.member)
    breaker.record.reset = true
  end
end

local function obey(breaker, report)
  local record, order = breaker.record, report.order
  if record.order_by ~= report.member and is_since(record.order_at, order.age) then return end
  record.order_at = succeeding(record.order_at, now - order.age)
  record.order_by, record.order_node = report.member, request.name
  record.force, record.reason, record.force_ends = order.force, order.reason, order.lasting and after(order.lasting)
  breaker.is_urgent = true
end
