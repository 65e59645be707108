package hawsertest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	stringOrComment = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|(?m:(?:^|\s)(?:#|//).*)`)
	innermostBlock  = regexp.MustCompile(`\{[^{}]*\}`)
	reservedKey     = regexp.MustCompile(`(?im)(?:^|[;,])\s*(listen|host|net|port|log_?file|syslog|remote_syslog)[\s:=]`)
)

func (s *Server) configPath() string {
	return filepath.Join(s.dir, "server.conf")
}

// renderConfig returns the configuration file for set. The user's text comes
// last, so that its keys win.
func (s *Server) renderConfig(set settings) (string, error) {
	var b strings.Builder
	b.WriteString(cmp.Or(s.clusterConfig, "server_name: server\n"))
	// At the top level, store_dir also serves a jetstream block of the user's.
	fmt.Fprintf(&b, "store_dir: %q\n", filepath.ToSlash(s.dir))
	if set.jetStream {
		b.WriteString("jetstream: enabled\n")
	}
	text := strings.Join(set.config, "\n")
	if m := reservedKey.FindStringSubmatch(topLevel(text)); m != nil {
		return "", fmt.Errorf("option Config must not set %q: the client address and the log are managed", m[1])
	}
	b.WriteString(text + "\n")
	return b.String(), nil
}

func (s *Server) writeConfig(text string) error {
	return os.WriteFile(s.configPath(), []byte(text), 0o600)
}

// topLevel returns configuration text without its strings, comments and blocks.
func topLevel(text string) string {
	text = stringOrComment.ReplaceAllString(text, " ")
	for innermostBlock.MatchString(text) {
		text = innermostBlock.ReplaceAllString(text, " ")
	}
	return text
}
