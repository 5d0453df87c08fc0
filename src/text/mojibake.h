#pragma once

#include <string>

namespace diptych {

// Undoes UTF-8 that was read as Latin-1, Windows-1252, Windows-1251 or Mac Roman, once or several times: "cafÃ©"
// becomes "café". Leaves text alone when it could be what a person wrote.
std::u32string repair_mojibake(std::u32string text);

}  // namespace diptych
