package client

import "github.com/twinring/twinring/ring"

type operation uint8

// Each of the first operations has a histogram in [Stats]. The others share that of opConditional.
const (
	opGet operation = iota
	opGetMulti
	opSet
	opDelete
	opFetch
	opFetchMulti
	opUpdate
	opSetMulti
	opDeleteMulti
	opConditional

	opAdd
	opReplace
	opAppend
	opPrepend
	opCompareAndSwap
	opTouch
	opIncrement
	opDecrement
	opGetAndTouch
)

const histograms = opConditional + 1

func (op operation) timedAs() operation { return min(op, opConditional) }

func (op operation) String() string {
	return [...]string{
		"get", "get_multi", "set", "delete", "fetch", "fetch_multi", "update", "set_multi", "delete_multi", "conditional",
		"add", "replace", "append", "prepend", "compare_and_swap", "touch", "increment", "decrement", "get_and_touch",
	}[op]
}

// operationOf is for the verbs that write one key.
func operationOf(verb ring.Verb) operation {
	return [...]operation{
		ring.Set: opSet, ring.Delete: opDelete, ring.Add: opAdd, ring.Replace: opReplace, ring.Append: opAppend, ring.Prepend: opPrepend,
		ring.CompareAndSwap: opCompareAndSwap, ring.Touch: opTouch, ring.Increment: opIncrement, ring.Decrement: opDecrement,
	}[verb]
}
