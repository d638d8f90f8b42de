-- The key that shurutech/circuit-breaker keeps. `record.plain` is what we last wrote there, unless that was CLOSED,
-- so that another writer's change can be told from our own.

local RENEWED = 60000
local CLOSED_KEPT = 86400000

local SPELLINGS = { [''] = true, closed = true, open = true, halfopen = true }

-- Whether a key's text is a breaker's state, however it is spelled. Any other text is another program's data.
local function is_state(value)
  return #value < 16 and SPELLINGS[string.gsub(string.lower(value), '[%s_-]', '')]
end

-- What the key should say, and for how long. Its other readers would stay open for ever if we died.
local function plain_state(record)
  local force, lasting = force_of(record)
  local grace = 2 * request.term
  if (force or record.state) == 'closed' then return 'CLOSED', CLOSED_KEPT end
  if force then return 'OPEN', (lasting or RENEWED) + grace end
  if record.ends > now then return 'OPEN', record.ends - now + grace end
  return 'HALF OPEN', RENEWED + grace
end

local function read_plain(breaker)
  local record = breaker.record
  -- Unlike GET, it reads a key of another type as absent.
  local found = redis.call('MGET', breaker.name)[1]
  local state = plain_state(record)
  breaker.plain = found
  if force_of(record) then return end
  if found == 'OPEN' and record.plain ~= 'OPEN' and state ~= 'OPEN' then
    breaker.is_tripped_outside = true
  elseif found == 'CLOSED' and record.plain and state == 'HALF OPEN' then
    close(breaker, nil)
  end
end

local function write_plain(breaker)
  -- The other writer's OPEN stands until a node has answered it with an opening under its policy.
  breaker.is_tripped_outside = breaker.is_tripped_outside and not breaker.has_new_generation or nil
  if breaker.is_tripped_outside then return end
  local state, lasting = plain_state(breaker.record)
  if breaker.plain and not is_state(breaker.plain) then
    breaker.is_plain_taken = true
  elseif not breaker.plain then
    -- NX fails on a key of another type, which read as absent.
    breaker.is_plain_taken = not redis.call('SET', breaker.name, state, 'PX', lasting, 'NX')
  elseif state ~= 'CLOSED' or breaker.plain ~= state then
    redis.call('SET', breaker.name, state, 'PX', lasting)
  end
  local written = state ~= 'CLOSED' and not breaker.is_plain_taken and state or nil
  if breaker.record.plain ~= written then breaker.record.plain, breaker.is_dirty = written, true end
end

-- Of pairs of a name and a state, the names whose keys say something else. It takes one command per thousand.
local function changed_plain_keys(expected)
  local changed = {}
  for first = 1, #expected, 1000 do
    local names = {}
    for i = first, math.min(first + 999, #expected) do names[#names + 1] = expected[i][1] end
    for i, state in ipairs(redis.call('MGET', unpack(names))) do
      if state ~= expected[first + i - 1][2] then changed[#changed + 1] = names[i] end
    end
  end
  return changed
end
