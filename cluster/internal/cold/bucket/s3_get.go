package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

func (s *s3) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	switch {
	case length == 0:
		return http.NoBody, nil
	case length != ToEnd:
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	case offset > 0:
		options.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	var body io.ReadCloser
	var found minio.ObjectInfo
	var header http.Header
	err := s.ask(ctx, func() (err error) {
		body, found, header, err = s.core.GetObject(ctx, s.name, s.root+key, options)
		return err
	})
	switch {
	case minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, nil // the object ends before the offset
	case err != nil:
		return nil, s.explain("read", key, err)
	}
	due, err := bytesDue(header.Get("Content-Range"), found.Size, offset, length)
	if err != nil {
		_ = body.Close() // it was not read
		return nil, s.explain("read", key, err)
	}
	if due == ToEnd {
		return body, nil
	}
	return &exactBody{ReadCloser: body, left: due}, nil
}

var errOtherRange = fmt.Errorf("%w: it answers with other bytes than were asked for; "+
	"the server, and any proxy before it, must heed the header Range", ErrRefused)

// bytesDue returns how much of an answer's body the caller is owed, or ToEnd if the answer does not tell. HTTP lets a
// server ignore a range or shorten it, and minio-go passes on whatever comes. A sound object would then seem damaged.
func bytesDue(contentRange string, contentLength, offset, length int64) (int64, error) {
	first, size := int64(0), contentLength
	if contentRange != "" {
		var last int64
		// The size is "*" if the server does not know it.
		switch fields, _ := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size); fields {
		case 2:
			size = -1
		case 3:
		default:
			return 0, errOtherRange
		}
	}
	switch {
	case first != offset, 0 <= size && size < offset:
		return 0, errOtherRange
	case size < 0:
		return length, nil
	case length == ToEnd:
		return size - offset, nil
	}
	return min(length, size-offset), nil
}

// exactBody ends after the bytes that are due. An earlier end is an error, after which a Download asks for the rest.
type exactBody struct {
	io.ReadCloser
	left int64
}

func (b *exactBody) Read(into []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(into[:min(int64(len(into)), b.left)])
	b.left -= int64(n)
	if err == io.EOF && b.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
