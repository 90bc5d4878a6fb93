package credfile

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

const minSecret = 16

// CleanSecret trims a secret, and refuses what could not be one.
func CleanSecret(written string) (string, error) {
	secret := strings.TrimSpace(written)
	unfit := func(r rune) bool {
		printable := ' ' < r && r <= '~'
		return !printable || r == '"' || r == '\''
	}
	if len(secret) < minSecret || strings.ContainsFunc(secret, unfit) {
		return "", fmt.Errorf("a secret is one word of at least %d ASCII characters, without quotes; "+
			"\"clusterctl certs token\" makes one", minSecret)
	}
	return secret, nil
}

// ReadSecret reads a file that holds one secret and nothing else.
func ReadSecret(path string) (string, error) {
	text, err := ReadText(path)
	if err != nil {
		return "", WithoutPath(err)
	}
	secret, err := CleanSecret(text)
	if err != nil {
		return "", fmt.Errorf("%s must hold only the secret: %w", path, err)
	}
	return secret, nil
}

// WithoutPath is for a path that may be a secret, given in its place by mistake.
func WithoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read the token file: %w; give its path, not its content", failure.Err)
	}
	return err
}
