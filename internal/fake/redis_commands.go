package fake

type command struct {
	// run gets the command's name, in lower case, as args[0].
	run func(s *redisSession, args []string)
	// arity counts the name too. If negative, it is the least number.
	arity    int
	noScript bool
}

// commandNamed returns the zero command for an unknown name.
func commandNamed(name string) command {
	switch name {
	case "get":
		return command{run: (*redisSession).get, arity: 2}
	case "set":
		return command{run: (*redisSession).set, arity: -3}
	case "mget":
		return command{run: (*redisSession).mget, arity: -2}
	case "getrange":
		return command{run: (*redisSession).getRange, arity: 4}
	case "setrange":
		return command{run: (*redisSession).setRange, arity: 4}
	case "getbit":
		return command{run: (*redisSession).getBit, arity: 3}
	case "setbit":
		return command{run: (*redisSession).setBit, arity: 4}
	case "rename":
		return command{run: (*redisSession).rename, arity: 3}
	case "publish":
		return command{run: (*redisSession).publish, arity: 3}
	case "subscribe":
		return command{run: (*redisSession).subscribe, arity: -2, noScript: true}
	case "strlen":
		return command{run: (*redisSession).strLen, arity: 2}
	case "incr":
		return command{run: (*redisSession).incr, arity: 2}
	case "incrby":
		return command{run: (*redisSession).incr, arity: 3}
	case "del", "unlink":
		return command{run: (*redisSession).del, arity: -2}
	case "exists":
		return command{run: (*redisSession).exists, arity: -2}
	case "type":
		return command{run: (*redisSession).typeOf, arity: 2}
	case "ttl", "pttl":
		return command{run: (*redisSession).ttl, arity: 2}
	case "expire", "pexpire", "expireat", "pexpireat":
		return command{run: (*redisSession).expire, arity: -3}
	case "persist":
		return command{run: (*redisSession).persist, arity: 2}
	case "scan":
		return command{run: (*redisSession).scan, arity: -2}
	case "keys":
		return command{run: (*redisSession).listKeys, arity: 2}
	case "dbsize":
		return command{run: (*redisSession).dbSize, arity: 1}
	case "flushall", "flushdb":
		return command{run: (*redisSession).flushAll, arity: -1}
	case "hget":
		return command{run: (*redisSession).hget, arity: 3}
	case "hmget":
		return command{run: (*redisSession).hmget, arity: -3}
	case "hexists":
		return command{run: (*redisSession).hexists, arity: 3}
	case "hlen":
		return command{run: (*redisSession).hlen, arity: 2}
	case "hgetall", "hkeys", "hvals":
		return command{run: (*redisSession).hgetAll, arity: 2}
	case "hset":
		return command{run: (*redisSession).hset, arity: -4}
	case "hsetnx":
		return command{run: (*redisSession).hsetNX, arity: 4}
	case "hincrby":
		return command{run: (*redisSession).hincrBy, arity: 4}
	case "hdel":
		return command{run: (*redisSession).hdel, arity: -3}
	case "zadd":
		return command{run: (*redisSession).zadd, arity: -4}
	case "zrem":
		return command{run: (*redisSession).zrem, arity: -3}
	case "zscore":
		return command{run: (*redisSession).zscore, arity: 3}
	case "zcard":
		return command{run: (*redisSession).zcard, arity: 2}
	case "zcount":
		return command{run: (*redisSession).zcount, arity: 4}
	case "zrange", "zrangebyscore", "zrevrange", "zrevrangebyscore":
		return command{run: (*redisSession).zrange, arity: -4}
	case "zremrangebyscore", "zremrangebyrank":
		return command{run: (*redisSession).zremRange, arity: 4}
	case "eval", "evalsha":
		return command{run: (*redisSession).eval, arity: -3, noScript: true}
	case "script":
		return command{run: (*redisSession).script, arity: -2, noScript: true}
	case "hello":
		return command{run: (*redisSession).hello, arity: -1, noScript: true}
	case "client":
		return command{run: (*redisSession).client, arity: -2, noScript: true}
	case "quit":
		return command{run: (*redisSession).quit, arity: -1, noScript: true}
	case "select":
		return command{run: (*redisSession).selectDB, arity: 2}
	case "ping":
		return command{run: (*redisSession).ping, arity: -1}
	case "echo":
		return command{run: (*redisSession).echo, arity: 2}
	case "time":
		return command{run: (*redisSession).clock, arity: 1}
	case "info":
		return command{run: (*redisSession).info, arity: -1}
	}
	return command{}
}
