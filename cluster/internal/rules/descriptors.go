package rules

// Use is what a client's connection is being used for.
type Use uint8

// The uses. A publisher's stream needs only its socket. A reader's also has a segment open, and a request may
// be passed on to the leader. A UDP socket has an epoll instance of its own, and perhaps a replay's segment.
const (
	ForPublishing Use = iota
	ForReading
	ForRequest
	ForDatagrams
)

// Descriptors is how many a connection can take in that use.
func (use Use) Descriptors() int {
	switch use {
	case ForPublishing:
		return 1
	case ForDatagrams:
		return 3
	}
	return 2
}

// ClientShare is how many descriptors all of a member's clients may take.
type ClientShare int

// ShareOfClients divides a limit on open files. A quarter is left for the segments that the store keeps
// open, and an eighth for the other members and the rest of the member's own files.
func ShareOfClients(limit int) ClientShare {
	const leastKept, leastShare = 64, 16
	kept := limit/4 + max(limit/8, leastKept)
	return ClientShare(max(limit-kept, leastShare))
}

// Seated is how many descriptors the connections that are being served may use.
type Seated struct {
	All int
	// Requests and Host are parts of All: those for requests, and those of the host that now asks for more.
	Requests, Host int
}

// Admits decides on one more connection. Streams leave room for requests, so that the member can still be
// operated. Both leave room for sockets whose request has yet to arrive, since one of those may be another
// member's. And a host that has much leaves some for the others.
func (share ClientShare) Admits(use Use, seated Seated) bool {
	whole := int(share)
	ceiling := whole - whole/4
	if use == ForRequest {
		ceiling = whole - whole/8
	}
	if seated.Host > whole/4 {
		ceiling -= whole / 16
	}
	fits := seated.All+use.Descriptors() <= ceiling
	// Streams can be over their ceiling, if the limit was lowered after they began.
	fewRequests := use == ForRequest && seated.Requests < whole/8
	return fits || fewRequests
}

// Idle is how many sockets may be open beside those that are being served.
func (share ClientShare) Idle(seated Seated) int { return max(int(share)-seated.All, int(share)/8) }
