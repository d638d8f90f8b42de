-- The stored format, version 1, and how it is read: whatever does not fit a schema counts as absent.

local request = cjson.decode(ARGV[1])
local prefix = string.sub(KEYS[1], 1, -#'fleet' - 1)

-- Every key outlives what it holds by this much.
local TTL_MARGIN = 600000 + request.term
local ACTIVE_FOR = 10000
-- For keys that only say who is active. Breakers of hosts and parts come and go, and must not leave many keys behind.
local ACTIVITY_TTL = ACTIVE_FOR + 2 * request.term
-- A force without an expiry is kept this long after the last node has left.
local ENDLESS_FORCE_TTL = 30 * 86400000
-- cjson writes 14 digits, so larger numbers would not survive being stored.
local LARGEST = 1e14 - 1

local function number(value)
  return type(value) == 'number' and value >= 0 and value <= LARGEST and value % 1 == 0
end

local function text(value)
  return type(value) == 'string'
end

-- Nodes send it back, so it must survive their reading it as UTF-8.
local function hex(value)
  return text(value) and string.find(value, '^%x+$') ~= nil
end

local function flag(value)
  return type(value) == 'boolean'
end

local function count(value)
  return type(value) == 'table' and #value == 2 and number(value[1]) and number(value[2]) and value[2] <= value[1]
end

local function state_name(value)
  return value == 'open' or value == 'closed'
end

-- A value must have the `required` field. Numbers that it leaves out read as 0.
local function schema(required, fields)
  local function default(_, field)
    return fields[field] == number and 0 or nil
  end
  return { required = required, fields = fields, __index = default }
end

local FLEET = schema('epoch', { epoch = hex, changes = number })

local NODE = schema('serial', { serial = number })

local RECORD = schema('state', {
  state = state_name, generation = number, changed_by = text, reset = flag,
  opened_at = number, node = text, policy = text, paced = flag, rule = text, bad = number, calls = number, why = text,
  ends = number, level = number,
  successes = number, failures = number, granted = number, resumes = number, witness = text,
  lease = number, holder = text, lease_ends = number, patience = number, apart_ends = number,
  order_at = number, order_by = text, order_node = text, force = state_name, reason = text, force_ends = number,
  active = number, mixed = flag, counted_at = number, judged_at = number, plain = text,
})

local ENTRY = schema('ends', {
  ends = number, generation = number, digest = text, active = flag, tripped = flag, apart = flag,
  wants_until = number, failed_at = number, failures = count, rate = count, slow = count,
})

local function parse(stored, shape)
  local is_json, found = pcall(cjson.decode, stored)
  if not is_json or type(found) ~= 'table' or found[shape.required] == nil then return nil end
  local value = {}
  for field, content in pairs(found) do
    local fits = shape.fields[field]
    if fits then
      if not fits(content) then return nil end
      value[field] = content
    end
  end
  return setmetatable(value, shape)
end

-- Runs a command on one of the fleet's keys, which is removed if it is of another type.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then redis.call('DEL', key) end
  return redis.call(command, key, ...)
end

local function read(key, shape)
  local stored = call('GET', key)
  return stored and parse(stored, shape) or nil
end

local function write(key, value, lasting)
  redis.call('SET', key, cjson.encode(value), 'PX', lasting)
end

local function left(moment)
  return math.max(moment - now, 0)
end

local function after(span)
  return math.min(now + span, LARGEST)
end

-- The next of a series of numbers that also grows across a flush.
local function next_id(previous, moment)
  return math.max((previous + 1) % LARGEST, moment or now)
end

-- One breaker, for the length of a report. `is_dirty` has it stored, `is_changed` also has every node read it at its
-- next sync, and `is_urgent` also has them sync now.
local function load(name)
  local record = read(prefix .. 'breaker:' .. name, RECORD)
  return { name = name, exists = record ~= nil, record = record or setmetatable({ state = 'closed' }, RECORD) }
end

-- The force that is in effect, and the time that it has left if it expires.
local function force_of(record)
  if record.force_ends == 0 then return record.force end
  if record.force_ends > now then return record.force, record.force_ends - now end
end

local function save(breaker)
  local record = breaker.record
  local force, lasting = force_of(record)
  local held = math.max(left(record.ends), left(record.resumes), force and (lasting or ENDLESS_FORCE_TTL) or 0)
  local has_history = record.generation > 0 or record.order_at > 0
  write(prefix .. 'breaker:' .. breaker.name, record, has_history and held + TTL_MARGIN or ACTIVITY_TTL)
end
