package bucket

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	amazonEndpoint = "https://s3.amazonaws.com"
	// triesOfARequest is few, since every caller tries again in its own time.
	triesOfARequest = 4
	// silenceLimit is for how long a connection may move no byte.
	silenceLimit = 30 * time.Second
)

func openS3(address *url.URL, options Options) (Bucket, error) {
	if err := s3utils.CheckValidBucketName(address.Host); err != nil {
		return nil, fault.New(fault.Invalid, "the store's URL names no bucket (%v); %s", err, urlForms)
	}
	prefix := strings.Trim(address.Path, "/")
	if prefix != "" && path.Clean("/"+prefix) != "/"+prefix {
		return nil, fault.New(fault.Invalid, "the store's URL has an empty step, \".\" or \"..\" in its prefix; leave that out")
	}
	endpoint, region, err := destination()
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.DialContext = dialImpatiently

	keys := credentials.New(&keySource{instanceRole: options.InstanceRole})
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      keys,
		Secure:     secure,
		Transport:  realListings{transport},
		Region:     region,
		MaxRetries: triesOfARequest,
	})
	if err != nil {
		return nil, fault.New(fault.Invalid, "the S3 endpoint cannot be used: %v", err)
	}
	root := strings.TrimPrefix(prefix+"/", "/")
	return &s3{core: core, keys: keys, name: address.Host, root: root}, nil
}

// destination returns no region if none is set. minio-go then asks the server, once.
func destination() (endpoint *url.URL, region string, err error) {
	profile, err := readProfile()
	if err != nil {
		return nil, "", err
	}
	endpoint, err = parseEndpoint(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"),
		profile["endpoint_url"], amazonEndpoint))
	return endpoint, cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), profile["region"]), err
}

func parseEndpoint(text string) (*url.URL, error) {
	endpoint, err := url.Parse(text)
	if err == nil {
		knownScheme := endpoint.Scheme == "http" || endpoint.Scheme == "https"
		hostAlone := endpoint.Host != "" && endpoint.User == nil && strings.Trim(endpoint.Path, "/") == ""
		if knownScheme && hostAlone {
			return endpoint, nil
		}
	}
	return nil, fault.New(fault.Invalid,
		"the S3 endpoint is malformed; set AWS_ENDPOINT_URL to https://HOST or http://HOST:PORT, with no key or path")
}

func dialImpatiently(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: silenceLimit}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// impatientConn fails once nothing has moved for silenceLimit. So a slow transfer takes as long as it needs, and a
// dead one ends. Each call puts off both deadlines, since the answer is awaited all through an upload.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(into []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit)) // if it is closed, Read says so
	return c.Conn.Read(into)
}

func (c impatientConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Write(data)
}
