-- Redis's clock, in milliseconds, is the only one that nodes share.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
