// Package page is the status page: one document, which loads nothing but JSON from its own member.
package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	document = strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "<script></script>", "<script>"+script+"</script>").Replace(markup)
	// Trusted Types make the browser refuse any attempt to turn a string into markup.
	policy = "default-src 'none'; script-src " + hash(script) + "; style-src " + hash(style) + "; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// hash is of the text as a browser parses it, even if the source was checked out with CRLF.
func hash(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Serve writes the page.
func Serve(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	_, _ = io.WriteString(w, document)
}

// Activity is the leader's running totals. The page charts the difference between two of one epoch.
type Activity struct {
	Epoch    catalog.Index `json:"epoch"`
	Millis   int64         `json:"millis"`
	Messages float64       `json:"messages"`
	Bytes    float64       `json:"bytes"`
	Commits  uint64        `json:"commits"`
	Buckets  []Bucket      `json:"buckets"`
}

// Bucket counts the commits that took no longer than Seconds.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Commits uint64  `json:"commits"`
}
