package protocol

// noToken stands in for a cas id that is not known. Like any token that no node gave, it
// loses every comparison, whereas a client that sends 0 back gets an unconditional write.
const noToken = 1

// A request is one command in any of the protocols, or one key of a classic get.
type request struct {
	Call
	// answer words the outcome in the protocol that the request came in.
	answer func(*session, *request)

	// These ask for more than the Call does.
	wantsToken           bool // the cas id after a write
	noValue              bool // a Get's value is of no use, nor its size
	tooLarge             bool // it is the Delete that stands for a refused Set, which leaves no older value
	creates              bool // a counter, Append or Prepend adds an item that is missing
	touches              bool // a Get or a counter gives the item a new expiry afterwards
	readsAnyway          bool // a Get stands though an outage fails its touch, as in the library's GetAndTouch
	createdFor, touchFor int32
	initial              uint64 // of a counter that is created
	wantsSize            bool
	size                 int // of the value that a write left

	// swapsTwice stores the same item again after a quiet binary swap, unless another write comes first. memcached's ids only
	// rise, so memccapable takes the id that it compared, less one, for a wrong one. Our tokens are ids with some bits flipped,
	// and the next may be just that. The one after it never is, as its last bit is the same as the first's.
	swapsTwice bool

	// These are for answer.
	quiet  bool
	last   bool   // key of a classic get
	text   string // a classic command's reply on success, or a meta command's flags
	opcode byte
	opaque uint32

	// These are the pipeline's.
	done     bool
	needs    int  // the memory to reserve for the value that it will find, if that is known
	reserved bool // that has been done
	held     int  // the memory that its value has been given
}

// isPlainGet and isPlainSet are true of the requests that can share a call to the backend.
func (r *request) isPlainGet() bool { return r.mayShareRead() && r.needs == 0 }

func (r *request) mayShareRead() bool { return r.Verb == Get && !r.Expiry && !r.NoBump && !r.touches }

func (r *request) isPlainSet() bool { return r.Verb == Set && !r.wantsToken && !r.wantsSize }

// refuse gives r an outcome without running it.
func (r *request) refuse(err error) { r.Verb, r.Err = 0, err }

// refuseAsTooLarge still runs a Set, as a Delete. As in memcached, it must leave no older value.
func (r *request) refuseAsTooLarge() {
	if r.Verb == Set {
		r.Verb, r.tooLarge, r.wantsToken = Delete, true, false
	} else {
		r.refuse(ErrTooLarge)
	}
}

func (r *request) token() uint64 { return max(r.CasID, noToken) }

func (r *request) isCounter() bool { return r.Verb == Increment || r.Verb == Decrement }

func (r *request) amends() bool { return r.Verb == Append || r.Verb == Prepend }

// readAndTouch makes r a Get that gives its item a new expiry.
func (r *request) readAndTouch(seconds int32) { r.Verb, r.touches, r.touchFor = Get, true, seconds }

// deleteIfUnchanged makes r a Delete that compares a token: a swap for an item that has expired.
func (r *request) deleteIfUnchanged(token uint64) {
	r.Verb, r.CasID, r.Expiration = CompareAndSwap, token, -1
}
