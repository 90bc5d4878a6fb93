package frame

import "github.com/tapedeck/tapedeck/archive/catalog"

// Each control frame has a datagram of its own. The decoders expect one that has passed Check.

const (
	setupLength         = 40
	statusLength        = 36
	taggedStatusLength  = 44
	nakLength           = 28
	errorLength         = 40
	rttLength           = 40
	responseSetupLength = 20

	// MaxErrorText is the longest text that an error frame carries.
	MaxErrorText = 1023
	// CodeRejected is the error code with which a receiver turns a stream down.
	CodeRejected = 13
)

// Setup gives a stream's geometry, and where its sender is now.
//
//	8 term offset, 12 session, 16 stream, 20 initial term id, 24 term id, 28 term length, 32 MTU, 36 TTL
type Setup struct {
	Flags      Flags
	Stream     Stream
	Geometry   Geometry
	TermID     int32
	TermOffset int32
}

func (s Setup) Append(b []byte) []byte {
	b = appendStart(b, setupLength, s.Flags, TypeSetup)
	b = append32(b, s.TermOffset)
	b = appendStream(b, s.Stream)
	b = append32(b, s.Geometry.InitialTermID)
	b = append32(b, s.TermID)
	b = append32(b, s.Geometry.TermLength)
	b = append32(b, s.Geometry.MTU)
	return append32(b, 0) // only multicast has a TTL
}

func DecodeSetup(b []byte) Setup {
	return Setup{
		Flags:      flagsOf(b),
		Stream:     readStream(b, 12),
		Geometry:   Geometry{InitialTermID: read32(b, 20), TermLength: read32(b, 28), MTU: read32(b, 32)},
		TermID:     read32(b, 24),
		TermOffset: read32(b, 8),
	}
}

// Position returns where a receiver joins.
func (s Setup) Position() Position { return PositionOf(s.Geometry, s.TermID, s.TermOffset) }

// Status lets a sender go on to a receiver's position plus its window.
//
//	8 session, 12 stream, 16 term id, 20 term offset, 24 window, 28 receiver id, 36 group tag if there is one
type Status struct {
	Flags       Flags
	Stream      Stream
	TermID      int32
	TermOffset  int32
	Window      int32
	ReceiverID  int64
	HasGroupTag bool
	GroupTag    int64
}

func (s Status) Append(b []byte) []byte {
	length := int32(statusLength)
	if s.HasGroupTag {
		length = taggedStatusLength
	}
	b = appendStart(b, length, s.Flags, TypeStatus)
	b = appendStream(b, s.Stream)
	b = append32(b, s.TermID)
	b = append32(b, s.TermOffset)
	b = append32(b, s.Window)
	b = append64(b, s.ReceiverID)
	if s.HasGroupTag {
		b = append64(b, s.GroupTag)
	}
	return b
}

func DecodeStatus(b []byte) Status {
	s := Status{
		Flags:       flagsOf(b),
		Stream:      readStream(b, 8),
		TermID:      read32(b, 16),
		TermOffset:  read32(b, 20),
		Window:      read32(b, 24),
		ReceiverID:  read64(b, 28),
		HasGroupTag: read32(b, 0) == taggedStatusLength,
	}
	if s.HasGroupTag {
		s.GroupTag = read64(b, 36)
	}
	return s
}

// Nak asks for a part of one term again.
//
//	8 session, 12 stream, 16 term id, 20 term offset, 24 length
type Nak struct {
	Stream     Stream
	TermID     int32
	TermOffset int32
	Length     int32
}

func (n Nak) Append(b []byte) []byte {
	b = appendStart(b, nakLength, 0, TypeNak)
	b = appendStream(b, n.Stream)
	b = append32(b, n.TermID)
	b = append32(b, n.TermOffset)
	return append32(b, n.Length)
}

func DecodeNak(b []byte) Nak {
	return Nak{Stream: readStream(b, 8), TermID: read32(b, 16), TermOffset: read32(b, 20), Length: read32(b, 24)}
}

// Error tells a sender why a receiver will not take its stream. A decoded Text is part of the datagram.
//
//	8 session, 12 stream, 16 receiver id, 24 group tag, 32 code, 36 text length, 40 text
type Error struct {
	Stream      Stream
	ReceiverID  int64
	HasGroupTag bool
	GroupTag    int64
	Code        int32
	Text        []byte
}

// Append cuts a text that is too long.
func (e Error) Append(b []byte) []byte {
	text := e.Text[:min(len(e.Text), MaxErrorText)]
	var flags Flags
	if e.HasGroupTag {
		flags = errorHasTag
	}
	b = appendStart(b, errorLength+int32(len(text)), flags, TypeError)
	b = appendStream(b, e.Stream)
	b = append64(b, e.ReceiverID)
	b = append64(b, e.GroupTag)
	b = append32(b, e.Code)
	b = append32(b, int32(len(text)))
	return append(b, text...)
}

func DecodeError(b []byte) Error {
	return Error{
		Stream:      readStream(b, 8),
		ReceiverID:  read64(b, 16),
		HasGroupTag: flagsOf(b).Has(errorHasTag),
		GroupTag:    read64(b, 24),
		Code:        read32(b, 32),
		Text:        b[errorLength : errorLength+read32(b, 36)],
	}
}

// RTT measures the round trip.
//
//	8 session, 12 stream, 16 timestamp, 24 delay, 32 receiver id
type RTT struct {
	Flags      Flags
	Stream     Stream
	Timestamp  int64
	Delay      int64
	ReceiverID int64
}

func (r RTT) Append(b []byte) []byte {
	b = appendStart(b, rttLength, r.Flags, TypeRTT)
	b = appendStream(b, r.Stream)
	b = append64(b, r.Timestamp)
	b = append64(b, r.Delay)
	return append64(b, r.ReceiverID)
}

func DecodeRTT(b []byte) RTT {
	return RTT{flagsOf(b), readStream(b, 8), read64(b, 16), read64(b, 24), read64(b, 32)}
}

// Echo returns the answer to a measurement.
func (r RTT) Echo() RTT {
	return RTT{Stream: r.Stream, Timestamp: r.Timestamp, ReceiverID: r.ReceiverID}
}

// ResponseSetup tells the sender of a request stream under which session its responses wait.
//
//	8 session, 12 stream, 16 the responses' session
type ResponseSetup struct {
	Stream   Stream
	Response catalog.SessionID
}

func (r ResponseSetup) Append(b []byte) []byte {
	b = appendStart(b, responseSetupLength, 0, TypeResponseSetup)
	b = appendStream(b, r.Stream)
	return append32(b, int32(r.Response))
}

func DecodeResponseSetup(b []byte) ResponseSetup {
	return ResponseSetup{Stream: readStream(b, 8), Response: catalog.SessionID(read32(b, 16))}
}
