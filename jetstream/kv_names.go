package jetstream

import (
	"strings"
)

// checkBucketName serves both kinds of bucket, whose sentinels differ.
func checkBucketName(name string, invalid error) error {
	const longest = 255 - len("OBJ_")
	if name == "" || len(name) > longest {
		return invalid
	}
	for i := range len(name) {
		if !isNameByte(name[i]) {
			return invalid
		}
	}
	return nil
}

func isNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b == '-'
}

func isKey(key string) bool {
	for token := range strings.SplitSeq(key, ".") {
		if !isKeyToken(token) {
			return false
		}
	}
	return true
}

func isKeyFilter(filter string) bool {
	for token := range strings.SplitSeq(strings.TrimSuffix(filter, ".>"), ".") {
		if token != "*" && !isKeyToken(token) {
			return filter == AllKeys
		}
	}
	return true
}

func isKeyToken(token string) bool {
	for i := range len(token) {
		if b := token[i]; !isNameByte(b) && b != '/' && b != '=' {
			return false
		}
	}
	return token != ""
}
