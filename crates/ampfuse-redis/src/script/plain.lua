-- The key that shurutech/circuit-breaker keeps. `record.plain` is what we last wrote there, unless that was CLOSED,
-- so that another writer's change can be told from our own.

local RENEWED = 60000
local CLOSED_KEPT = 86400000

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
  breaker.is_tripped_outside = breaker.is_tripped_outside and not breaker.has_moved or nil
  if breaker.is_tripped_outside then return end
  local state, lasting = plain_state(breaker.record)
  if state ~= 'CLOSED' or breaker.plain ~= state then redis.call('SET', breaker.name, state, 'PX', lasting) end
  local written = state ~= 'CLOSED' and state or nil
  if breaker.record.plain ~= written then breaker.record.plain, breaker.is_dirty = written, true end
end

-- Those of `names` whose keys do not say CLOSED. Breakers at rest cost one command per thousand.
local function unclosed(names)
  local found = {}
  for first = 1, #names, 1000 do
    for i, state in ipairs(redis.call('MGET', unpack(names, first, math.min(first + 999, #names)))) do
      if state ~= 'CLOSED' then found[#found + 1] = names[first + i - 1] end
    end
  end
  return found
end
