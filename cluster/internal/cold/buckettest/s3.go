package buckettest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// Fault is what an S3 server does to one request.
type Fault int

// The faults.
const (
	Sound Fault = iota
	Slow        // answers after SlowDelay
	Busy        // answers 503
	Cut         // breaks the connection halfway through the upload, or else through the answer
)

const (
	// SlowDelay is how late a Slow answer is.
	SlowDelay = 100 * time.Millisecond
	// KeyPrefix begins both halves of every key of an S3, so that a test can look for them in a log.
	KeyPrefix = "TESTKEY"

	bucketName = "tapedeck"
	// pageSize is so small that most listings take several pages.
	pageSize = "5"
)

// S3 is an S3 server in this process, on loopback, with one bucket.
type S3 struct {
	// URL is the store's, for a process that has Env.
	URL string

	server  *httptest.Server
	backend http.Handler
	keyFile string

	mu       sync.Mutex
	fault    func(*http.Request) Fault
	front    func(http.ResponseWriter, *http.Request) (answered bool)
	key      int // the one that the server takes
	requests int
}

// NewS3 starts a server, which stops when the test ends.
func NewS3(t testing.TB) *S3 {
	t.Helper()
	objects := s3mem.New()
	if err := objects.CreateBucket(bucketName); err != nil {
		t.Fatal(err)
	}
	s := &S3{
		URL:     "s3://" + bucketName + "/cold",
		backend: gofakes3.New(objects).Server(),
		keyFile: filepath.Join(t.TempDir(), "credentials"),
	}
	s.RenewKey(t)
	s.server = httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(s.server.Close)
	return s
}

// Env returns the variables that lead a process to this server. They override all that could lead it elsewhere.
func (s *S3) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.server.URL, "AWS_REGION=us-east-1",
		"AWS_SHARED_CREDENTIALS_FILE=" + s.keyFile, "AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_ENDPOINT_URL_S3=", "AWS_PROFILE=", "AWS_ACCESS_KEY_ID=", "AWS_ACCESS_KEY=",
		"AWS_SECRET_ACCESS_KEY=", "AWS_SECRET_KEY=",
	}
}

// Open sets Env in this process, so the test cannot be parallel, and opens the store.
func (s *S3) Open(t testing.TB) bucket.Bucket {
	t.Helper()
	for _, variable := range s.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	b, err := bucket.Open(s.URL, bucket.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// SetFault has fault choose what happens to each request. Calls take turns. Nil makes the server sound again.
func (s *S3) SetFault(fault func(*http.Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// SetFront puts a proxy before the server, which may change a request or answer it. Nil takes it away.
func (s *S3) SetFront(front func(http.ResponseWriter, *http.Request) (answered bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.front = front
}

// Requests returns how many there have been.
func (s *S3) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

// ExpireKey has the server refuse the key in the file of credentials, until RenewKey.
func (s *S3) ExpireKey() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key++
}

// RenewKey expires the key, and puts a good one in the file of credentials.
func (s *S3) RenewKey(t testing.TB) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key++
	text := fmt.Sprintf("[default]\naws_access_key_id = %[1]s%[2]d\naws_secret_access_key = %[1]sSECRET\n", KeyPrefix, s.key)
	if err := os.WriteFile(s.keyFile+".new", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(s.keyFile+".new", s.keyFile); err != nil {
		t.Fatal(err)
	}
}

func (s *S3) judge(r *http.Request) (fault Fault, goodKey bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.fault != nil {
		fault = s.fault(r)
	}
	return fault, strings.Contains(r.Header.Get("Authorization"), fmt.Sprintf("=%s%d/", KeyPrefix, s.key))
}

func (s *S3) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	front := s.front
	s.mu.Unlock()
	if front != nil && front(w, r) {
		return
	}
	fault, goodKey := s.judge(r)
	if query := r.URL.Query(); query.Has("list-type") {
		query.Set("max-keys", pageSize)
		r.URL.RawQuery = query.Encode()
	}
	switch {
	case !goodKey:
		refuse(w, r, http.StatusForbidden, "InvalidAccessKeyId")
	case fault == Busy:
		refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	case fault == Cut:
		s.cut(w, r)
	case fault == Slow:
		time.Sleep(SlowDelay)
		fallthrough
	default:
		s.backend.ServeHTTP(w, r)
	}
}

// refuse quotes the key, as real servers do.
func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, r.Header.Get("Authorization"))
}

func (s *S3) cut(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength > 0 {
		_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
		panic(http.ErrAbortHandler)
	}
	whole := httptest.NewRecorder()
	s.backend.ServeHTTP(whole, r)
	if whole.Body.Len() > 0 {
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
		_ = http.NewResponseController(w).Flush()
	}
	panic(http.ErrAbortHandler)
}
