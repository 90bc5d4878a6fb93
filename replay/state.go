package replay

// State says how close a merge is to the live stream.
type State uint8

// A merge goes through these in order, and back to Replaying when it falls behind or its source fails.
const (
	Replaying  State = iota // reading history
	CatchingUp              // near enough to the end to attach to the live stream
	Live                    // getting each message as it is committed
)

// The gap between these two keeps a reader under bursts from flapping.
const (
	nearBytes   = 4 << 20
	behindBytes = 16 << 20
)

// after returns the state after a piece whose source has so many more bytes.
func (s State) after(behind int64) State {
	switch {
	case behind == 0:
		return Live
	case behind > behindBytes:
		return Replaying
	case behind <= nearBytes:
		return max(s, CatchingUp)
	}
	return s
}

func (s State) String() string { return [...]string{"replay", "catch-up", "live"}[s] }
