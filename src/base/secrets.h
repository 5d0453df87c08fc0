#pragma once

#include <string>
#include <string_view>

namespace diptych {

// Data is often named by a signed URL, or by a command that holds a token. Neither may be written anywhere whole.

// An address, or several with `::` between them, as it may be shown and stored. It may follow `--flag=`. A URL loses
// its user, password and query. Any word of a `pipe:` command may be a secret, so it keeps only its programs, its flags
// and the names of its shards. The result stays the same when a token is renewed.
std::string shown_address(std::string_view address);

// If `argument` holds an address with secrets, `without_secrets` recognises that from now on.
void keep_out_of_messages(std::string_view argument);

// Any text, with its URLs and those addresses as `shown_address` gives them. Every log line passes through this.
std::string without_secrets(std::string_view text);

}  // namespace diptych
