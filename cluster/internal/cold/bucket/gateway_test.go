//go:build s3

package bucket_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

// onGateway makes a bucket on the server that "make test-s3" has started, and opens a store under the prefix cold.
func onGateway(t *testing.T, options minio.MakeBucketOptions) (b bucket.Bucket, admin *minio.Core, name string) {
	port, onLoopback := strings.CutPrefix(os.Getenv("AWS_ENDPOINT_URL"), "http://127.0.0.1:")
	if !onLoopback {
		t.Fatal("run this with make test-s3")
	}
	admin, err := minio.NewCore("127.0.0.1:"+port, &minio.Options{Creds: credentials.NewEnvAWS(), Region: "us-east-1"})
	must(t, err)
	name = fmt.Sprint("bucket-", time.Now().UnixNano())
	must(t, admin.MakeBucket(t.Context(), name, options))
	b, err = bucket.Open("s3://"+name+"/cold", bucket.Options{})
	must(t, err)
	return b, admin, name
}

func TestGatewayKeepsTheContract(t *testing.T) {
	for _, versioned := range []bool{false, true} {
		t.Run(fmt.Sprint("versioned ", versioned), func(t *testing.T) {
			b, admin, name := onGateway(t, minio.MakeBucketOptions{ObjectLocking: versioned})
			buckettest.CheckContract(t, b)
			options := minio.ListObjectsOptions{Prefix: "cold/deleted/", WithVersions: true}
			for version := range admin.ListObjectsIter(t.Context(), name, options) {
				if version.Key != "cold/deleted/ab" {
					t.Errorf("a version of %q is left, %v", version.Key, version.Err)
				}
			}
		})
	}
}

func TestGatewayLocksAreToldFromOtherRefusals(t *testing.T) {
	b, admin, name := onGateway(t, minio.MakeBucketOptions{ObjectLocking: true})
	ctx := t.Context()
	must(t, b.Put(ctx, "held", strings.NewReader("abc")))
	hold := func(status minio.LegalHoldStatus) {
		must(t, admin.PutObjectLegalHold(ctx, name, "cold/held", minio.PutObjectLegalHoldOptions{Status: &status}))
	}
	hold(minio.LegalHoldEnabled)
	must(t, admin.SetObjectLockConfig(ctx, name, new(minio.Compliance), new(uint(1)), new(minio.Days)))
	must(t, b.Put(ctx, "retained", strings.NewReader("abc")))
	must(t, b.Put(ctx, "large", bytes.NewReader(buckettest.Noise(9<<20))))

	for _, key := range []string{"held", "retained"} {
		if err := b.Delete(ctx, key); !errors.Is(err, bucket.ErrLocked) {
			t.Errorf("deleting %s gives %v", key, err)
		}
		if data, err := bucket.ReadAll(ctx, b, key, 3); string(data) != "abc" {
			t.Errorf("%s is then %q, %v", key, data, err)
		}
	}
	hold(minio.LegalHoldDisabled)
	must(t, b.Delete(ctx, "held"))
}

func TestGatewayDropsAnAbandonedUpload(t *testing.T) {
	b, admin, name := onGateway(t, minio.MakeBucketOptions{})
	_, err := admin.NewMultipartUpload(t.Context(), name, "cold/a/abandoned", minio.PutObjectOptions{})
	must(t, err)
	for _, row := range []struct {
		prefix string
		before time.Duration
		left   int
	}{{"a/", -time.Hour, 1}, {"b/", time.Hour, 1}, {"a/", time.Hour, 0}} {
		must(t, b.DropUnfinished(t.Context(), row.prefix, time.Now().Add(row.before)))
		found, err := admin.ListMultipartUploads(t.Context(), name, "", "", "", "", 10)
		if err != nil || len(found.Uploads) != row.left {
			t.Errorf("%+v leaves %d, %v", row, len(found.Uploads), err)
		}
	}
}

func TestGatewayRefusesAWrongKeyOrBucket(t *testing.T) {
	_, _, name := onGateway(t, minio.MakeBucketOptions{})
	for _, row := range []struct{ bucket, secret string }{{"absent", os.Getenv("AWS_SECRET_ACCESS_KEY")}, {name, "wrong"}} {
		t.Setenv("AWS_SECRET_ACCESS_KEY", row.secret)
		b, err := bucket.Open("s3://"+row.bucket, bucket.Options{})
		must(t, err)
		if _, err = bucket.ReadAll(t.Context(), b, "object", 1); !errors.Is(err, bucket.ErrRefused) {
			t.Errorf("%s gives %v", row.bucket, err)
		}
	}
}
