package catalog

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

type (
	// BytePosition is a position as Aeron counts them: an offset in a stream of frames, and a multiple of 32.
	BytePosition int64
	// SessionID tells apart the Aeron publishers of one channel and stream.
	SessionID int32
	// SubscriptionID is the entry that added an Aeron recording subscription.
	SubscriptionID Index
)

// What Aeron allows.
const (
	FrameAlignment  = 32
	MinTermLength   = 64 << 10
	MaxTermLength   = 1 << 30
	MinMTU          = 64
	MaxMTU          = 65504
	MaxAeronChannel = 4095
)

// AeronProducer is the producer name that whoever writes an Aeron recording's frames claims.
const AeronProducer = "aeron"

// Geometry is how an Aeron stream is cut into frames. Its sender chooses it.
type Geometry struct {
	TermLength    int32 `json:"term_length"`
	MTU           int32 `json:"mtu"`
	InitialTermID int32 `json:"initial_term_id"`
}

// Check refuses a geometry that no Aeron stream can have.
func (g Geometry) Check() error {
	powerOfTwo := g.TermLength&(g.TermLength-1) == 0
	switch {
	case g.TermLength < MinTermLength || g.TermLength > MaxTermLength || !powerOfTwo:
		return fault.New(fault.Invalid,
			"a term length of %d bytes is not possible; use a power of two from 64KiB to 1GiB", g.TermLength)
	case g.MTU < MinMTU || g.MTU > MaxMTU || g.MTU%FrameAlignment != 0:
		return fault.New(fault.Invalid, "an MTU of %d bytes is not possible; use a multiple of %d from %d to %d",
			g.MTU, FrameAlignment, MinMTU, MaxMTU)
	}
	return nil
}

// Mark ties a message position to a byte position.
type Mark struct {
	Position batch.Position `json:"position"`
	Byte     BytePosition   `json:"byte"`
}

// Asker names a request of an Aeron client, so that what comes of it later can be sent to that client.
type Asker struct {
	ControlSession int64 `json:"control_session"`
	Correlation    int64 `json:"correlation"`
}

// Copier is a replication from an Aeron archive, which lasts no longer than the process that runs it.
type Copier struct {
	Member      MemberID `json:"member"`
	Replication int64    `json:"replication"`
}

// Aeron is what Aeron clients know of a recording, beyond its messages. Format 2 adds it.
type Aeron struct {
	Geometry Geometry `json:"geometry"`
	// Session and Source are the newest publisher's session and address.
	Session SessionID `json:"session"`
	Source  string    `json:"source,omitempty"`
	// Channel is OriginalChannel without what concerns only a publisher.
	Channel         string `json:"channel"`
	OriginalChannel string `json:"original_channel"`
	// Began and Ended are the times in the descriptor of an imported recording. Otherwise they are the recording's own.
	Began batch.Time `json:"began,omitempty"`
	Ended batch.Time `json:"ended,omitempty"`
	// Exposed is set for a native recording. Its batches have no trailers, so its byte positions follow from
	// Floor and the lengths of its messages.
	Exposed bool `json:"exposed,omitempty"`

	// SegmentLength is that of the segments that Aeron clients see, which are not files. They are counted from
	// the beginning of the term that holds Start.
	SegmentLength int32 `json:"segment_length"`
	// Floor.Byte <= DeletedBelow <= Start. The segments between the last two are detached.
	DeletedBelow BytePosition `json:"deleted_below"`
	Start        BytePosition `json:"start"`
	// Floor is the recording's own start, with the byte position at which the message before that ended.
	// It stays higher when segments are attached in front of an exposed recording's first mark.
	Floor Mark `json:"floor"`
	// Tail says how far the stream reaches, with any padding, while the recording ends at Tail.Position.
	// Once it has more messages, they say.
	Tail Mark `json:"tail"`
	// Marks are more places of an exposed recording whose byte positions are known, in order.
	Marks []Mark `json:"marks,omitempty"`

	// The rest is about the newest publisher. Joined is where it began.
	Joined BytePosition `json:"joined"`
	// Received is set if it came through a subscription, rather than from another archive.
	Received bool `json:"received,omitempty"`
	// Native is set if there is no such publisher, because a native client was the last to extend the recording.
	// The leader then frames each message as a stock publisher would.
	Native bool `json:"native,omitempty"`
	// Subscription receives it, and Asker gets the signals. Both are zero once the recording has stopped.
	Subscription SubscriptionID `json:"subscription,omitempty"`
	Asker        Asker          `json:"asker,omitzero"`
	// Copier is set instead while a member copies another archive's frames into the recording.
	Copier Copier `json:"copier,omitzero"`
	// Fragile says why its channel cannot survive a failover, if it cannot.
	Fragile string `json:"fragile,omitempty"`
	// Ending is set while the leader is stopping the recording.
	Ending *Ending `json:"ending,omitempty"`
}

// SegmentLengthFor returns the length of the segments that Aeron clients see in a recording: its segment size,
// rounded up to a power of two and at least a term.
func SegmentLengthFor(segmentSize int64, g Geometry) int32 {
	length := max(g.TermLength, MinSegmentSize)
	for int64(length) < min(segmentSize, MaxSegmentSize) {
		length *= 2
	}
	return length
}

// HasFrames reports whether the recording keeps an Aeron publisher's frames, so that each batch has a trailer.
func (r *Recording) HasFrames() bool { return r.Aeron != nil && !r.Aeron.Exposed }

// TakesFrames reports whether its writer must bring those frames, so that native producers are refused.
func (r *Recording) TakesFrames() bool { return r.HasFrames() && !r.Aeron.Native }

// ByteAt returns how far the stream reaches if the recording ends at a position. It reports false if the
// catalog does not know, and then that is where the last message ends.
func (a *Aeron) ByteAt(end batch.Position) (BytePosition, bool) {
	switch end {
	case a.Tail.Position:
		return a.Tail.Byte, true
	case a.Floor.Position:
		return a.Floor.Byte, true
	}
	return 0, false
}

// AeronStop returns the stop position that Aeron clients see. It returns -1 and false if the recording is not
// stopped, or was cut after a loss and has not had its last message read since.
func (r *Recording) AeronStop() (BytePosition, bool) {
	if r.Aeron != nil && r.Stopped {
		if stop, known := r.Aeron.ByteAt(r.Stop); known {
			return stop, true
		}
	}
	return -1, false
}

// SameDescriptor reports whether two entries say the same of their channel, publisher and times.
func (a *Aeron) SameDescriptor(b *Aeron) bool {
	sameChannel := a.Channel == b.Channel && a.OriginalChannel == b.OriginalChannel
	return sameChannel && a.Session == b.Session && a.Source == b.Source && a.Began == b.Began && a.Ended == b.Ended
}
