package wire

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

// FollowOpen begins the stream on which a member gets live data from the leader of an epoch.
type FollowOpen struct {
	Member catalog.MemberID `json:"member"`
	Epoch  catalog.Index    `json:"epoch"`
}

// FollowOpened accepts it.
type FollowOpened struct{}

// Link is the fields of a frame on the follow stream.
type Link struct {
	Recording catalog.RecordingID
	Span      batch.SpanID
	Position  batch.Position
	Flags     LinkFlags
}

// LinkFlags are what a frame's sender says of itself.
type LinkFlags uint64

const (
	// Watched asks for each new commit position at once, because readers are waiting for it.
	Watched LinkFlags = 1 << iota
	// Full, on a heartbeat, says that the disk is below its reserve.
	Full
	// Vouched, on Data, says that the leader holds the batches, and that it and this follower are a majority. So
	// they are committed as soon as the follower holds them too.
	Vouched
	// Committed, on Held, says that the follower knows all that it holds to be committed, and need not be told.
	Committed
	// Copying, on a heartbeat, says that the follower is replaying history from a peer.
	Copying
	// Short, on a heartbeat, says that the disk is near its reserve.
	Short
)

// Post queues a frame that holds only the fields. A failure shows on the next read.
func (l Link) Post(conn *transport.Conn, t transport.FrameType) {
	f := l.Fields()
	_ = conn.Post(t, f[:])
}

// Fields encodes l.
func (l Link) Fields() Fields {
	return fields(uint64(l.Recording), uint64(l.Span), uint64(l.Position), uint64(l.Flags))
}

// ParseLink decodes the fields and returns what follows them.
func ParseLink(payload []byte) (Link, []byte, error) {
	f, rest, err := parse(payload)
	link := Link{
		Recording: catalog.RecordingID(f[0]),
		Span:      batch.SpanID(f[1]),
		Position:  batch.Position(f[2]),
		Flags:     LinkFlags(f[3]),
	}
	return link, rest, err
}
