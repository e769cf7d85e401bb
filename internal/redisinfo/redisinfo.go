// Package redisinfo asks the server that holds a key about itself: which run of Redis it is,
// and what time it has. Scripts cannot, since hosted services refuse INFO and TIME there.
package redisinfo

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Pipeline sends commands that are all about key, and then questions, such as INFO, to the
// server that holds it. The same process answers both. If a Cluster has moved the key,
// the commands follow it and the questions are left empty. The error is for a lost reply.
func Pipeline(ctx context.Context, rdb redis.UniversalClient, key string, commands, questions []redis.Cmder) error {
	if len(questions) == 0 {
		return exec(ctx, rdb, commands)
	}
	switch rdb := rdb.(type) {
	case *redis.ClusterClient:
		return inCluster(ctx, rdb, key, commands, questions)
	case *redis.Ring:
		shard, err := rdb.GetShardClientForKey(key)
		if err != nil {
			return err
		}
		return exec(ctx, shard, commands, questions)
	}
	return exec(ctx, rdb, commands, questions)
}

func inCluster(ctx context.Context, cluster *redis.ClusterClient, key string, commands, questions []redis.Cmder) error {
	primary, err := cluster.MasterForKey(ctx, key)
	if err == nil {
		err = exec(ctx, primary, commands, questions)
	}
	if err != nil {
		cluster.ReloadState(ctx) // another server may have taken over
		return err
	}
	var redirected []redis.Cmder
	for _, cmd := range commands {
		if IsMoving(cmd.Err()) {
			redirected = append(redirected, cmd)
		}
	}
	if len(redirected) == 0 {
		return nil
	}
	for _, question := range questions {
		question.SetErr(redis.Nil)
	}
	return exec(ctx, cluster, redirected)
}

func exec(ctx context.Context, server redis.Cmdable, groups ...[]redis.Cmder) error {
	pipe := server.Pipeline()
	for _, commands := range groups {
		for _, cmd := range commands {
			cmd.SetErr(nil) // it may have been sent before
		}
		_ = pipe.BatchProcess(ctx, commands...)
	}
	if _, err := pipe.Exec(ctx); !IsReply(err) {
		return err
	}
	return nil // each command has its own verdict
}

// IsReply tells a server's refusal from a failure to reach it.
func IsReply(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	return replied
}

// Redact cuts a command's arguments out of Redis's refusal of it, since they may be a value or a password.
func Redact(err error) error {
	if err == nil {
		return nil
	}
	if text, _, quotesArguments := strings.Cut(err.Error(), ", with args"); quotesArguments {
		return errors.New(text)
	}
	return err
}

// IsFull reports whether Redis refused a command, or one in a script, for want of memory.
func IsFull(err error) bool {
	return err != nil && (redis.IsOOMError(err) || strings.Contains(err.Error(), "OOM command not allowed"))
}

// IsMoving reports whether a Cluster refused a command because its keys' slot is moving, or has moved.
func IsMoving(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	// The last is from a script that used a key which it had just removed, and which therefore belongs to the new server.
	return moved || asked || redis.IsTryAgainError(err) || IsReply(err) && strings.Contains(err.Error(), "non local key")
}

// Field returns one field of a reply to INFO, or "" if there is none.
func Field(info *redis.StringCmd, name string) string {
	if info.Err() != nil {
		return ""
	}
	_, rest, _ := strings.Cut(info.Val(), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return strings.Clone(value)
}
