package resume

import (
	"context"
	"errors"
	"io"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Input is messages one after another, and then io.EOF. A message is valid until the next call.
type Input interface{ Next() ([]byte, error) }

// Tally is how far an input and all of a producer's stored messages agree, from number 0 on.
type Tally struct {
	// Same messages are equal, and Purged ones have nothing left to be compared with.
	Same, Purged uint64
	// InputEnded and StoredEnded say which ran out before a message differed.
	InputEnded, StoredEnded bool

	unmatched []byte // the input's next message, unless it has ended
}

// CompareAll reads an input until it ends, differs from the stored messages or goes beyond them. It
// closes stored.
func CompareAll(ctx context.Context, stored *Reader, input Input) (Tally, error) {
	check := NewCheck(stored, 0)
	defer check.Close()
	var tally Tally
	for {
		message, err := input.Next()
		if errors.Is(err, io.EOF) {
			more, err := check.More(ctx)
			tally.InputEnded = true
			tally.StoredEnded = !more
			return tally, err
		}
		if err != nil {
			return tally, err
		}
		comparison, err := check.Compare(ctx, message)
		switch {
		case err != nil:
			return tally, err
		case comparison == Same:
			tally.Same++
		case comparison == Purged:
			tally.Purged++
		default:
			tally.unmatched = message
			tally.StoredEnded = comparison == Absent
			return tally, nil
		}
	}
}

// Rewind returns the compared input from its start again, provided that none of it was Purged. The part
// that was the same, such as a header line, is read from stored, a new Reader, and so need not be kept.
func (t Tally) Rewind(ctx context.Context, stored *Reader, input Input) Input {
	return &rewound{ctx: ctx, tally: t, stored: stored, rest: input}
}

type rewound struct {
	ctx    context.Context
	tally  Tally
	stored *Reader
	rest   Input
	given  uint64
}

func (in *rewound) Next() ([]byte, error) {
	number := in.given
	in.given++
	switch {
	case number < in.tally.Same:
		message, err := in.stored.Next(in.ctx)
		otherNumber := err == nil && uint64(message.Sequence) != number
		if errors.Is(err, io.EOF) || otherNumber {
			return nil, fault.New(fault.Conflict,
				"the recording that the input was compared with has changed; send the input again")
		}
		return message.Data, err
	case number > in.tally.Same:
		return in.rest.Next()
	}
	in.stored.Close()
	if in.tally.InputEnded {
		return nil, io.EOF
	}
	return in.tally.unmatched, nil
}
