package history

// A Rule is one thing that the checker holds the client to.
type Rule string

// The rules. Each starts with its promise.
const (
	WritesSucceed  Rule = "P1 sets and deletes succeed while a tier answers"
	ReadsSucceed   Rule = "P1 reads succeed while a tier answers"
	HeldIsFound    Rule = "P1 a value that a tier holds is not a miss"
	LastCopyStays  Rule = "P1 a repair leaves the last copy of a newer write"
	DeadIsFree     Rule = "P1 a silent node costs later calls nothing"
	DelayIsBounded Rule = "P1 a slow or flapping node delays no call for long"
	NoGoingBack    Rule = "P2 a node does not serve what a write it missed replaced"
	WritesAreSeen  Rule = "P2 an acknowledged write is not undone"
	LockIsHeld     Rule = "P2 a held lock is not granted again"
	CounterIsExact Rule = "P2 a counter loses no change"
	TokenOfDead    Rule = "P3 a token dies with its node"
	TokenOfOld     Rule = "P3 a token dies with its item"
	OneLoader      Rule = "P4 one caller loads"
	LoadsLose      Rule = "P4 a load does not undo a later write"
	CopiesAgree    Rule = "P5 copies agree"
	OutageIsError  Rule = "P6 an outage is an error"
	ExpiredIsStale Rule = "P6 an expired value is flagged"
	AnswerIsTrue   Rule = "P6 a read names a live tier and a written value"
	ErrorIsKnown   Rule = "P6 every error is a documented one"
	SelfHeals      Rule = "P8 a healed pool can lose any one server"

	MoveFailsNothing     Rule = "P9 a move fails no conditional write"
	MoveLosesNoIncrement Rule = "P9 a move loses no client's increment"
)

func allRules() []Rule {
	return []Rule{
		WritesSucceed, ReadsSucceed, HeldIsFound, LastCopyStays, DeadIsFree, DelayIsBounded, NoGoingBack, WritesAreSeen, LockIsHeld, CounterIsExact,
		TokenOfDead, TokenOfOld, OneLoader, LoadsLose, CopiesAgree, OutageIsError, ExpiredIsStale, AnswerIsTrue, ErrorIsKnown, SelfHeals,
		MoveFailsNothing, MoveLosesNoIncrement,
	}
}

// A Limit is a stated exception to a promise, by its name in docs/promises.md.
// It is the only kind of excuse that the checker has.
type Limit string

// The limits.
const (
	noLimit Limit = ""

	AwaitingRepair    Limit = "Awaiting repair"
	NoCleanSource     Limit = "No clean source"
	UnseenRestart     Limit = "Unseen restart"
	SlowAndRaced      Limit = "Slow and raced"
	OneSecond         Limit = "One second"
	WithoutRedis      Limit = "Without Redis"
	ForgottenMiss     Limit = "Forgotten miss"
	UnknownMiss       Limit = "Unknown miss"
	CopyRacesDelete   Limit = "Copy races delete"
	Partition         Limit = "Partition"
	WriterDies        Limit = "Writer dies"
	UnconfirmedSwitch Limit = "Unconfirmed switch"
)

func allLimits() []Limit {
	return []Limit{
		AwaitingRepair, NoCleanSource, UnseenRestart, SlowAndRaced, OneSecond, WithoutRedis, ForgottenMiss, UnknownMiss,
		CopyRacesDelete, Partition, WriterDies, UnconfirmedSwitch,
	}
}

func when(applies bool, l Limit) Limit {
	if applies {
		return l
	}
	return noLimit
}
