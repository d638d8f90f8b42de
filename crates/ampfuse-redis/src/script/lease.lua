-- The right to probe while the fleet is open. One node holds it, runs the trial, and reports the tally.

local MAX_PATIENCE = 86400000

local function apply_claim(breaker, report)
  local record, claim = breaker.record, report.claim
  record.successes, record.failures, record.granted = claim.successes, claim.failures, claim.granted
  record.resumes, record.lease_ends = after(claim.resumes_in), after(request.term)
  if claim.succeeded then
    record.witness = report.member
  elseif claim.succeeded == false then
    record.witness, record.patience = nil, nil
  end
  breaker.is_dirty = true
  if not claim.released then return end

  record.holder, record.lease_ends, breaker.is_urgent = nil, nil, true
  if not claim.used then
    -- In a quiet fleet each holder could give the lease up before its next call, so the next holder keeps it longer.
    record.patience = math.min(2 * math.max(record.patience, request.sync), MAX_PATIENCE)
  elseif report.entry and report.entry.apart then
    -- A node is `apart` if its probe failed after another's had succeeded. Its failures do not reopen the fleet, so
    -- such nodes share a wait of their own.
    record.apart_ends = after(record.level)
  end
end

-- Of the nodes that ask, other than `except`, the one that failed a probe least recently. A tie goes to `member`.
local function next_in_line(breaker, member, except)
  local best, earliest
  for candidate, entry in pairs(live_entries(breaker)) do
    local is_asking = entry.wants_until > now and not (entry.apart and breaker.record.apart_ends > now)
    local is_better = not best or entry.failed_at < earliest or entry.failed_at == earliest and candidate == member
    if is_asking and is_better and candidate ~= except then best, earliest = candidate, entry.failed_at end
  end
  return best
end

local function request_lease(breaker, report)
  local record = breaker.record
  if record.holder then
    if record.lease_ends > now then return end
    if record.paced then
      -- The lost holder may have spent this wait's grants without saying so.
      record.granted, record.resumes = 0, math.max(record.resumes, math.min(record.lease_ends + record.level, LARGEST))
    end
    record.holder, breaker.is_dirty = nil, true
  end
  local is_due = left(math.max(record.ends, record.resumes)) <= 2 * request.sync
  if is_due and next_in_line(breaker, report.member) == report.member then
    record.lease, record.holder, record.lease_ends = next_id(record.lease), report.member, after(request.term)
    breaker.is_dirty = true
  end
end

-- The lease as its holder is told of it. Telling starts a term, since the answer that granted it may have been lost.
local function lease_for(breaker, member)
  local record = breaker.record
  if record.holder ~= member then return nil end
  record.lease_ends, breaker.is_dirty = after(request.term), true
  return {
    id = record.lease,
    vouched = record.witness ~= nil and record.witness ~= member,
    contested = next_in_line(breaker, member, member) ~= nil,
    patience = math.max(record.patience, request.sync),
  }
end
