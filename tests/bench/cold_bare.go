package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// A bareFolder is the objects of one recording, as the libraries alone see them.
type bareFolder struct {
	names []string
	open  func(name string) (io.ReadCloser, error)
}

// fetchBare times fetching and decompressing the objects under a URL that hold a recording up to a position.
func fetchBare(ctx context.Context, folderURL string, end int64) (time.Duration, error) {
	folder, err := listBare(ctx, folderURL)
	if err != nil {
		return 0, err
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	began := time.Now()
	for position := int64(0); position < end; {
		var name string
		if name, position = folder.longestFrom(position); name == "" {
			return 0, fmt.Errorf("no object in %s begins at position %d", folderURL, position)
		}
		body, err := folder.open(name)
		if err != nil {
			return 0, err
		}
		if err = decoder.Reset(body); err == nil {
			_, err = io.Copy(io.Discard, decoder)
		}
		if err := errors.Join(err, body.Close()); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
}

// longestFrom passes over the objects that a longer one has replaced.
func (f bareFolder) longestFrom(position int64) (longest string, end int64) {
	end = position
	for _, name := range f.names {
		var first, last int64
		if _, err := fmt.Sscanf(name, "%d-%d-", &first, &last); err == nil && first == position && last > end {
			longest, end = name, last
		}
	}
	return longest, end
}

func listBare(ctx context.Context, folderURL string) (folder bareFolder, err error) {
	u, err := url.Parse(folderURL)
	if err != nil {
		return folder, err
	}
	if u.Scheme == "s3" {
		return listBareS3(ctx, u.Host, strings.TrimPrefix(u.Path, "/")+"/")
	}
	entries, err := os.ReadDir(u.Path)
	for _, entry := range entries {
		folder.names = append(folder.names, entry.Name())
	}
	folder.open = func(name string) (io.ReadCloser, error) { return os.Open(filepath.Join(u.Path, name)) }
	return folder, err
}

func listBareS3(ctx context.Context, bucket, prefix string) (folder bareFolder, err error) {
	endpoint, err := url.Parse(os.Getenv("AWS_ENDPOINT_URL"))
	if err != nil {
		return folder, err
	}
	s3, err := minio.New(endpoint.Host, &minio.Options{
		Creds:  credentials.NewEnvAWS(),
		Secure: endpoint.Scheme == "https",
		Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return folder, err
	}
	for object := range s3.ListObjects(ctx, bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		err = errors.Join(err, object.Err)
		folder.names = append(folder.names, path.Base(object.Key))
	}
	folder.open = func(name string) (io.ReadCloser, error) {
		return s3.GetObject(ctx, bucket, prefix+name, minio.GetObjectOptions{})
	}
	return folder, err
}
