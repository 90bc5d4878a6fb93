package bucket

import (
	"context"
	"errors"
	"io"
	"time"
)

const (
	// A download gives up after so many tries in a row that bring no byte.
	maxFruitlessTries = 3
	firstPause        = 50 * time.Millisecond
)

// Download is Get for a reader that outlasts a cut connection: it asks again from where it was cut. It asks for
// nothing until the first Read. It ends with io.EOF only where the range or the object does.
func Download(ctx context.Context, b Bucket, key string, offset, length int64) io.ReadCloser {
	return &download{ctx: ctx, bucket: b, key: key, offset: offset, left: length}
}

type download struct {
	ctx    context.Context
	bucket Bucket
	key    string

	offset    int64
	left      int64 // or ToEnd
	body      io.ReadCloser
	fruitless int
}

func (d *download) Read(into []byte) (int, error) {
	for d.left != 0 {
		n, err := d.try(into)
		if err == nil || errors.Is(err, io.EOF) && d.body != nil {
			return n, err
		}
		_ = d.Close()
		if n > 0 {
			return n, nil
		}
		if err := d.pauseAfter(err); err != nil {
			return 0, err
		}
	}
	return 0, io.EOF
}

func (d *download) try(into []byte) (int, error) {
	if d.body == nil {
		body, err := d.bucket.Get(d.ctx, d.key, d.offset, d.left)
		if err != nil {
			return 0, err
		}
		d.body = body
	}
	n, err := d.body.Read(into)
	d.offset += int64(n)
	if d.left != ToEnd {
		d.left -= int64(n)
	}
	if n > 0 {
		d.fruitless = 0
	}
	return n, err
}

// pauseAfter waits until it is time to try again, or returns why not to.
func (d *download) pauseAfter(failure error) error {
	d.fruitless++
	hopeless := errors.Is(failure, ErrMissing) || errors.Is(failure, ErrRefused)
	if hopeless || d.fruitless >= maxFruitlessTries {
		return failure
	}
	select {
	case <-time.After(firstPause << d.fruitless):
		return nil
	case <-d.ctx.Done():
		return d.ctx.Err()
	}
}

func (d *download) Close() error {
	if d.body != nil {
		_ = d.body.Close() // it was only read
		d.body = nil
	}
	return nil
}
