package frame

import (
	"errors"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const (
	version     = 0
	startLength = 8
)

// Why a datagram is dropped.
var (
	ErrUnknown = errors.New("the frame has an unknown type or version")
	ErrLength  = errors.New("the frame's length does not fit its datagram")
	ErrField   = errors.New("the frame has a value that is not possible")
	ErrOrder   = errors.New("the datagram's frames do not follow each other")
)

// Check returns the type of a datagram's first frame, if the whole datagram is well formed.
// Whether data fits its stream's geometry is for Extent to say.
func Check(datagram []byte) (Type, error) {
	if len(datagram) < startLength {
		return 0, ErrLength
	}
	t := typeOf(datagram)
	if datagram[4] != version {
		return t, ErrUnknown
	}
	if t == TypeData || t == TypePad {
		return t, checkData(datagram)
	}
	return t, checkControl(t, datagram)
}

func checkData(datagram []byte) error {
	if len(datagram)%catalog.FrameAlignment != 0 {
		return ErrLength
	}
	first := Frame(datagram)
	if !isOffset(first.TermOffset()) {
		return ErrField
	}
	if first.IsHeartbeat() && !first.IsPad() && len(datagram) == HeaderLength {
		return nil
	}
	stream, termID, offset := first.Stream(), first.TermID(), Position(first.TermOffset())
	for rest := first; len(rest) > 0; rest = rest[rest.Size():] {
		// A PAD that skips nothing is the only one that a stock sender lets other frames follow.
		endsDatagram := rest.IsPad() && rest.Length() > HeaderLength
		switch {
		case rest[4] != version || rest.Type() > TypeData:
			return ErrUnknown
		case rest.Length() < HeaderLength || rest.Length() > catalog.MaxTermLength || rest.Size() > len(rest):
			return ErrLength
		case endsDatagram && len(rest) > HeaderLength:
			return ErrLength
		case rest.Stream() != stream || rest.TermID() != termID || Position(rest.TermOffset()) != offset:
			return ErrOrder
		}
		offset += rest.Span()
	}
	return nil
}

func isOffset(n int32) bool { return n >= 0 && n%catalog.FrameAlignment == 0 }

func shortest(t Type) (length int32, known bool) {
	switch t {
	case TypeSetup:
		return setupLength, true
	case TypeStatus:
		return statusLength, true
	case TypeNak:
		return nakLength, true
	case TypeError:
		return errorLength, true
	case TypeRTT:
		return rttLength, true
	case TypeResponseSetup:
		return responseSetupLength, true
	}
	return 0, false
}

// checkControl allows a frame to be longer than its fields, since later versions of Aeron may add some.
func checkControl(t Type, datagram []byte) error {
	least, known := shortest(t)
	length := read32(datagram, 0)
	if !known {
		return ErrUnknown
	}
	if length < least || int(length) > len(datagram) {
		return ErrLength
	}
	possible := true
	switch t {
	case TypeSetup:
		s := DecodeSetup(datagram)
		inTerm := isOffset(s.TermOffset) && s.TermOffset <= s.Geometry.TermLength
		possible = s.Geometry.Check() == nil && inTerm && s.Position() >= 0
	case TypeStatus:
		s := DecodeStatus(datagram)
		possible = isOffset(s.TermOffset) && s.Window >= 0
	case TypeNak:
		n := DecodeNak(datagram)
		possible = isOffset(n.TermOffset) && n.Length >= 0
	case TypeError:
		textLength := read32(datagram, 36)
		possible = textLength >= 0 && textLength <= min(length-errorLength, MaxErrorText)
	}
	if !possible {
		return ErrField
	}
	return nil
}

// Extent returns the positions that a checked datagram of data covers, which for a heartbeat are none.
// It reports false if a stream of that geometry cannot have sent it.
func Extent(g Geometry, datagram []byte) (start, end Position, ok bool) {
	first := Frame(datagram)
	start = first.Position(g)
	end = start
	if !first.IsHeartbeat() {
		for f := range All(datagram) {
			end += f.Span()
		}
	}
	inTerm := Position(first.TermOffset())+end-start <= Position(g.TermLength)
	return start, end, inTerm && start >= 0 && len(datagram) <= int(g.MTU)
}
