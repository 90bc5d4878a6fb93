package bucket_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

// withDigits returns a store with the object "digits", and its server.
func withDigits(t *testing.T) (bucket.Bucket, *buckettest.S3) {
	server := buckettest.NewS3(t)
	b := server.Open(t)
	must(t, b.Put(t.Context(), "digits", strings.NewReader("0123456789")))
	return b, server
}

func download(t *testing.T, b bucket.Bucket, offset, length int64) (string, error) {
	body := bucket.Download(t.Context(), b, "digits", offset, length)
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

// answering is a proxy that gives one answer to the requests that match.
func answering(status int, body string, matches func(*http.Request) bool) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
		return true
	}
}

func always(*http.Request) bool { return true }

func s3Error(code string) string { return "<Error><Code>" + code + "</Code></Error>" }

func TestARangeThatIsIgnoredNeverGivesOtherBytes(t *testing.T) {
	b, server := withDigits(t)
	server.SetFront(func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Range")
		return false
	})
	if got, err := download(t, b, 0, 3); got != "012" || err != nil {
		t.Errorf("the front is %q, %v", got, err)
	}
	if got, err := download(t, b, 4, 3); got != "" || !errors.Is(err, bucket.ErrRefused) {
		t.Errorf("the middle is %q, %v", got, err)
	}
}

func TestARangeThatIsShortenedIsAskedForAgain(t *testing.T) {
	b, server := withDigits(t)
	server.SetFront(func(_ http.ResponseWriter, r *http.Request) bool {
		var first int
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d", &first)
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, first+1))
		return false
	})
	for length, want := range map[int64]string{7: "1234567", 20: "123456789", bucket.ToEnd: "123456789"} {
		if got, err := download(t, b, 1, length); got != want || err != nil {
			t.Errorf("%d bytes are %q, %v", length, got, err)
		}
	}
}

func TestAProxysAnswerIsNotTakenForTheStores(t *testing.T) {
	const page = "<html><body>We are back soon</body></html>"
	b, server := withDigits(t)
	for _, status := range []int{http.StatusOK, http.StatusNotFound} {
		server.SetFront(answering(status, page, always))
		if _, err := download(t, b, 0, 1); err == nil || errors.Is(err, bucket.ErrMissing) {
			t.Errorf("%d: reading gives %v", status, err)
		}
		if names, err := b.Folders(t.Context(), ""); err == nil {
			t.Errorf("%d: the folders are %q", status, names)
		}
		for _, size := range []int{3, 9 << 20} {
			if err := b.Put(t.Context(), "new", bytes.NewReader(make([]byte, size))); err == nil {
				t.Errorf("%d: %d bytes count as stored", status, size)
			}
		}
	}
}

func TestARefusalNamesItsOwnNextStep(t *testing.T) {
	b, server := withDigits(t)
	for _, row := range []struct {
		status     int
		code, want string
	}{
		{http.StatusForbidden, "InvalidObjectState", "archived"},
		{http.StatusMovedPermanently, "PermanentRedirect", "AWS_REGION"},
		{http.StatusBadRequest, "AuthorizationHeaderMalformed", "AWS_REGION"},
		{http.StatusNotFound, "NoSuchBucket", "no such bucket"},
	} {
		server.SetFront(answering(row.status, s3Error(row.code), always))
		if _, err := download(t, b, 0, 1); !errors.Is(err, bucket.ErrRefused) || !strings.Contains(err.Error(), row.want) {
			t.Errorf("%s gives %v", row.code, err)
		}
	}
}

func TestDeletionWorksOnServersThatDifferFromAmazons(t *testing.T) {
	b, server := withDigits(t)
	server.SetFront(answering(http.StatusNotImplemented, s3Error("NotImplemented"), func(r *http.Request) bool {
		return r.URL.Query().Has("versioning")
	}))
	must(t, b.Delete(t.Context(), "digits"))
	if _, err := download(t, b, 0, 1); !errors.Is(err, bucket.ErrMissing) {
		t.Errorf("the deleted object gives %v", err)
	}
	server.SetFront(answering(http.StatusNotFound, s3Error("NoSuchKey"), func(r *http.Request) bool {
		return r.Method == http.MethodDelete
	}))
	must(t, b.Delete(t.Context(), "digits"))
}

func TestAListingOfUploadsThatGetsNoFurtherEnds(t *testing.T) {
	const samePage = "<ListMultipartUploadsResult><IsTruncated>true</IsTruncated></ListMultipartUploadsResult>"
	b, server := withDigits(t)
	asked := make(chan struct{}, 10)
	server.SetFront(answering(http.StatusOK, samePage, func(*http.Request) bool {
		select {
		case asked <- struct{}{}:
			return true
		default:
			return false
		}
	}))
	if err := b.DropUnfinished(t.Context(), "", time.Now()); err == nil || len(asked) != 1 {
		t.Errorf("got %v after %d requests", err, len(asked))
	}
}
