package journal

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// These are estimates, in bytes.
const (
	framing    = 7
	scriptHash = 47
	infoReply  = 800
)

// Traffic is about how many bytes surveys and pulls have sent and received.
func (j *Journal) Traffic() int64 { return j.traffic.Load() }

// read is do for commands that count as traffic. It returns the run of Redis, if sections has that.
func (j *Journal) read(ctx context.Context, sections []string, commands ...*redis.Cmd) (run string, err error) {
	info, err := j.do(ctx, sections, commands...)
	if err != nil {
		return "", err
	}
	size := infoReply * len(sections)
	for _, cmd := range commands {
		size += scriptHash + sizeOf(cmd.Args()[2:]) + sizeOf(cmd.Val()) // past the command's name, and its script or key
	}
	j.traffic.Add(int64(size))
	return info.Field("run_id"), nil
}

// sizeOf takes an argument or a reply, which go-redis gives no narrower type.
func sizeOf(v any) int {
	size := framing
	switch v := v.(type) {
	case string:
		size += len(v)
	case int64:
		size += 16
	case []any:
		for _, element := range v {
			size += sizeOf(element)
		}
	}
	return size
}
