package bucket

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// partSize is how much of an upload is in memory. S3 takes 10,000 parts, of at least 5 MiB.
	partSize = 8 << 20
	// smallSize is the first buffer of an upload, since most are tails and manifests.
	smallSize = 256 << 10
	abortTime = 2 * time.Second
)

// Put sends what fits one part in one request. Each request carries an MD5, which the server checks, and which a
// bucket with object lock insists on.
func (s *s3) Put(ctx context.Context, key string, body io.Reader) error {
	part, last, err := readPart(body, make([]byte, 0, smallSize))
	if err != nil {
		return err
	}
	if !last {
		return s.putInParts(ctx, key, part, body)
	}
	options := minio.PutObjectOptions{DisableContentSha256: true}
	return s.explain("write", key, s.ask(ctx, func() error {
		data := bytes.NewReader(part)
		stored, err := s.core.PutObject(ctx, s.name, s.root+key, data, data.Size(), md5Of(part), "", options)
		if err == nil && stored.ETag == "" {
			return errNotS3
		}
		return err
	}))
}

func (s *s3) putInParts(ctx context.Context, key string, first []byte, rest io.Reader) error {
	var upload string
	err := s.ask(ctx, func() (err error) {
		upload, err = s.core.NewMultipartUpload(ctx, s.name, s.root+key, minio.PutObjectOptions{})
		return err
	})
	if err != nil {
		return s.explain("write", key, err)
	}
	if err = s.sendParts(ctx, key, upload, first, rest); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTime)
		defer cancel()
		_ = s.core.AbortMultipartUpload(ctx, s.name, s.root+key, upload) // or else DropUnfinished will
	}
	return err
}

func (s *s3) sendParts(ctx context.Context, key, upload string, part []byte, rest io.Reader) error {
	var sent []minio.CompletePart
	for len(part) > 0 {
		number := len(sent) + 1
		options := minio.PutObjectPartOptions{Md5Base64: md5Of(part), DisableContentSha256: true}
		var stored minio.ObjectPart
		err := s.ask(ctx, func() (err error) {
			data := bytes.NewReader(part)
			stored, err = s.core.PutObjectPart(ctx, s.name, s.root+key, upload, number, data, data.Size(), options)
			return err
		})
		if err != nil {
			return s.explain("write", key, err)
		}
		sent = append(sent, minio.CompletePart{PartNumber: number, ETag: stored.ETag})
		if part, _, err = readPart(rest, part[:0]); err != nil {
			return err
		}
	}
	return s.explain("write", key, s.ask(ctx, func() error {
		_, err := s.core.CompleteMultipartUpload(ctx, s.name, s.root+key, upload, sent, minio.PutObjectOptions{})
		return err
	}))
}

// readPart appends to part until that has partSize bytes, or the body ends.
func readPart(body io.Reader, part []byte) (filled []byte, last bool, err error) {
	for len(part) < partSize {
		if len(part) == cap(part) {
			part = append(make([]byte, 0, partSize), part...)
		}
		n, err := body.Read(part[len(part):cap(part)])
		part = part[:len(part)+n]
		if err == io.EOF {
			return part, true, nil
		}
		if err != nil {
			return nil, false, err
		}
	}
	return part, false, nil
}

func md5Of(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (s *s3) DropUnfinished(ctx context.Context, prefix string, before time.Time) error {
	const pageSize = 1000
	page := minio.ListMultipartUploadsResult{IsTruncated: true}
	for page.IsTruncated {
		afterKey, afterUpload := page.NextKeyMarker, page.NextUploadIDMarker
		err := s.ask(ctx, func() (err error) {
			page, err = s.core.ListMultipartUploads(ctx, s.name, s.root+prefix, afterKey, afterUpload, "", pageSize)
			return err
		})
		if err != nil && !isGone(err) {
			return s.explain("list the unfinished uploads in", prefix, err)
		}
		if page.IsTruncated && page.NextKeyMarker == afterKey && page.NextUploadIDMarker == afterUpload {
			return s.explain("list the unfinished uploads in", prefix, errors.New("the store gives no next page"))
		}
		for _, upload := range page.Uploads {
			if !upload.Initiated.Before(before) {
				continue
			}
			err := s.ask(ctx, func() error { return s.core.AbortMultipartUpload(ctx, s.name, upload.Key, upload.UploadID) })
			if err != nil && !isGone(err) {
				return s.explain("drop an unfinished upload in", prefix, err)
			}
		}
	}
	return nil
}

func isGone(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchUpload }
