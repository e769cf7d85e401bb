package client

type operation uint8

const (
	opGet operation = iota
	opGetMulti
	opSet
	opDelete
	opConditional
	opFetch
	opFetchMulti
	opUpdate
	opSetMulti
	opDeleteMulti
	operations
)

func (op operation) String() string {
	return [...]string{"get", "get_multi", "set", "delete", "conditional", "fetch", "fetch_multi", "update", "set_multi", "delete_multi"}[op]
}
