package udp

import "sync/atomic"

// Counters are running totals, which several sockets may share.
type Counters struct {
	DatagramsIn, DatagramsOut atomic.Uint64
	BytesIn, BytesOut         atomic.Uint64

	// These count dropped datagrams, by reason.
	NotAllowed  atomic.Uint64 // from outside the allow-list
	Malformed   atomic.Uint64 // not a frame, or not one that its stream can have
	WrongSource atomic.Uint64 // of a stream that is tied to another address
	Unwanted    atomic.Uint64 // of no stream that is open here
	OverLimit   atomic.Uint64 // of one session or destination too many, or too far ahead to hold

	NaksSent, NaksReceived atomic.Uint64
	ResentBytes            atomic.Uint64
}
