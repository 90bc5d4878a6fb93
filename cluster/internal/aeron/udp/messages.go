package udp

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// Messages reads an image as whole messages. It skips padding, and fragments whose beginning it has not seen.
type Messages struct {
	image *Image
	limit int

	frames []byte // read from the image, and not yet looked at
	// partial is the fragments so far, while assembling is set.
	partial    []byte
	assembling bool
}

// NewMessages becomes the image's reader. It never holds more than limit bytes of one message.
func NewMessages(image *Image, limit int) *Messages {
	return &Messages{image: image, limit: limit}
}

// Next returns a message, which is valid until the next call. Its errors are those of Image.Read, and ErrTooLong,
// after which it goes on with the next message.
func (r *Messages) Next(ctx context.Context) ([]byte, error) {
	for {
		if len(r.frames) == 0 {
			run, err := r.image.Read(ctx)
			if err != nil {
				return nil, err
			}
			r.frames = run.Frames
		}
		f := frame.Frame(r.frames)
		r.frames = r.frames[f.Size():]
		if f.IsPad() {
			continue
		}
		if message, whole, err := r.add(f); whole || err != nil {
			return message, err
		}
	}
}

func (r *Messages) add(f frame.Frame) (message []byte, whole bool, err error) {
	if f.Flags().Has(frame.First) {
		r.partial, r.assembling = r.partial[:0], true
	}
	if !r.assembling {
		return nil, false, nil
	}
	if len(r.partial)+len(f.Payload()) > r.limit {
		r.assembling = false
		return nil, false, ErrTooLong
	}
	whole = f.Flags().Has(frame.Last)
	r.assembling = !whole
	if f.Flags().Has(frame.Whole) {
		return f.Payload(), true, nil
	}
	r.partial = append(r.partial, f.Payload()...)
	return r.partial, whole, nil
}
