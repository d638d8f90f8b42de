-- What each node has said of a breaker, and what that adds up to.

local RECOUNT_AFTER = 2000
local SMALL_FLEET = 20
local RULES = { 'failures', 'rate', 'slow' }

local function entries_key(breaker)
  return prefix .. 'reports:' .. breaker.name
end

local function store_entry(breaker, report)
  local entry, key = report.entry, entries_key(breaker)
  if entry then
    entry.ends = after(math.max(ACTIVE_FOR, request.term))
    entry.generation = breaker.is_current and report.generation or LARGEST
    entry.wants_until = report.wants and after(request.term) or nil
    entry.failed_at = report.failed_ago and math.max(now - report.failed_ago, 1)
    if call('HSET', key, report.member, cjson.encode(entry)) == 1 then
      redis.call('PEXPIRE', key, ACTIVITY_TTL)
      report.recount = true
    end
  elseif report.recount then
    call('HDEL', key, report.member)
  end
end

-- The live entries by member. Reading them costs in step with the fleet's size, so most reports do not.
local function live_entries(breaker)
  if breaker.entries then return breaker.entries end
  local key, record = entries_key(breaker), breaker.record
  local stored, entries, active, digest, mixed = call('HGETALL', key), {}, 0, nil, nil
  for i = 1, #stored, 2 do
    local entry = parse(stored[i + 1], ENTRY)
    if entry and entry.ends > now then
      entries[stored[i]] = entry
      active = active + (entry.active and 1 or 0)
      digest = digest or entry.digest
      mixed = mixed or entry.digest ~= digest or nil
    else
      redis.call('HDEL', key, stored[i])
    end
  end
  if active ~= record.active or mixed ~= record.mixed then
    record.active, record.mixed, breaker.is_dirty = active, mixed, true
    -- Logging the first call of every transient breaker would overflow the log of changes.
    if breaker.exists or not breaker.is_transient then breaker.is_changed = true end
  end
  breaker.entries = entries
  return entries
end

-- Drops the entries of dead nodes, and renews the breaker's keys.
local function recount(breaker, report)
  local record = breaker.record
  if (breaker.exists or report.entry) and math.abs(now - record.counted_at) >= RECOUNT_AFTER then
    record.counted_at, breaker.is_dirty = now, true
    live_entries(breaker)
    redis.call('PEXPIRE', entries_key(breaker), ACTIVITY_TTL)
  elseif report.recount then
    live_entries(breaker)
  end
end

-- If every node had the entries summed at every sync, the cost would grow with the square of the fleet. So a large
-- fleet's are summed once in as many milliseconds as it has nodes, and a node whose turn is deferred asks again.
local function may_sum(breaker)
  local record = breaker.record
  if breaker.entries or record.active <= SMALL_FLEET then return true end
  if math.abs(now - record.judged_at) < math.min(record.active, RECOUNT_AFTER) then return false end
  record.judged_at, breaker.is_dirty = now, true
  return true
end

-- Whether more than half of the active nodes, of which there must be two, pass `test`; and how many do.
local function majority(breaker, test)
  local passed = 0
  for _, entry in pairs(live_entries(breaker)) do
    if entry.active and entry.generation == breaker.record.generation and test(entry) then passed = passed + 1 end
  end
  return breaker.record.active > 1 and passed * 2 > breaker.record.active, passed
end

-- The summed counts of each rule under which most nodes saw bad calls. Whether a rule holds is the engine's to say.
local function sums(breaker)
  local summed
  for _, rule in ipairs(RULES) do
    if majority(breaker, function(entry) return entry.tripped or entry[rule] and entry[rule][2] > 0 end) then
      local calls, bad = 0, 0
      for _, entry in pairs(live_entries(breaker)) do
        if entry[rule] and entry.generation == breaker.record.generation then
          calls, bad = calls + entry[rule][1], bad + entry[rule][2]
        end
      end
      summed = summed or {}
      summed[rule] = { math.min(calls, LARGEST), math.min(bad, LARGEST) }
    end
  end
  return summed
end
