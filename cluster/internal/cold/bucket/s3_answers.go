package bucket

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
)

// A proxy or a load balancer may answer in the server's place, as during an upgrade. minio-go takes its 404 for a
// missing object, its page for an empty listing and its 200 for a finished upload. Each of those would let the
// collector delete what is needed, or a backup count that is not there, so each is an error here.

var errNotS3 = errors.New("the answer is not an S3 server's; check the endpoint, and any proxy before it")

// saysOneOf reports whether the server itself has answered with one of some codes. minio-go makes codes up for an
// answer that has none, and leaves XMLName empty then.
func saysOneOf(err error, codes ...string) bool {
	answer := minio.ToErrorResponse(err)
	return answer.XMLName.Local != "" && slices.Contains(codes, answer.Code)
}

func refusesKey(err error) bool {
	answer := minio.ToErrorResponse(err)
	denied := answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized
	return denied && answer.Code != archived || strings.Contains(answer.Code, "Token")
}

// archived is the code for an object that a rule of the bucket has moved to a class such as Glacier.
const archived = "InvalidObjectState"

// explain words an error. Of an answer it keeps the status and the code alone: a server's own words may quote the key.
func (s *s3) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("%s s3://%s/%s%s", action, s.name, s.root, key)
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		return fmt.Errorf("%s: %w", what, err)
	}
	status := fmt.Sprintf("%d %s", answer.StatusCode, codeOf(answer))
	otherRegion := answer.StatusCode == http.StatusMovedPermanently || answer.Code == minio.AuthorizationHeaderMalformed
	switch {
	case saysOneOf(answer, minio.NoSuchKey):
		return errMissing(key)
	case saysOneOf(answer, minio.NoSuchBucket):
		return fmt.Errorf("%s: %w: there is no such bucket; make it, or check the endpoint", what, ErrRefused)
	case answer.StatusCode == http.StatusNotFound && answer.XMLName.Local == "":
		return fmt.Errorf("%s: 404: %w", what, errNotS3)
	case answer.Code == archived:
		return fmt.Errorf("%s: %w: the object is archived; have the bucket restore it, and remove the rule that "+
			"archives objects", what, ErrRefused)
	case otherRegion:
		return fmt.Errorf("%s: %w (%s); set AWS_REGION to the bucket's region", what, ErrRefused, status)
	case refusesKey(answer):
		return fmt.Errorf("%s: %w (%s); check the key, its rights and this machine's clock", what, ErrRefused, status)
	}
	return fmt.Errorf("%s: the store answers %s", what, status)
}

// codeOf returns an answer's code if that is one word, as S3's are.
func codeOf(answer minio.ErrorResponse) string {
	notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	if answer.Code == "" || strings.ContainsFunc(answer.Code, notLetter) {
		return http.StatusText(answer.StatusCode)
	}
	return answer.Code
}

// realListings fails a request for a listing that gets any other document with status 200.
type realListings struct{ http.RoundTripper }

var listingElement = regexp.MustCompile(`<(\w+:)?List`)

func (t realListings) RoundTrip(request *http.Request) (*http.Response, error) {
	const frontSize = 512
	answer, err := t.RoundTripper.RoundTrip(request)
	if err != nil || answer.StatusCode != http.StatusOK || !request.URL.Query().Has("list-type") {
		return answer, err
	}
	body := bufio.NewReaderSize(answer.Body, frontSize)
	front, err := body.Peek(frontSize)
	if err == nil || errors.Is(err, io.EOF) {
		err = errNotS3
		if listingElement.Match(front) {
			answer.Body = section{body, answer.Body}
			return answer, nil
		}
	}
	_ = answer.Body.Close() // it was only read
	return nil, err
}
